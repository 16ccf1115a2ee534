//! Redis and PostgreSQL on loopback, each with one client. A client shares its server's CPU: on another, it would set
//! the pace, and gain when a busier server needs waking less often. It runs as a batch job, so that it never preempts
//! the server: a slower server would be preempted more often, find the next request waiting, and make fewer calls.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use systoll_linux::child::TiedChild;
use systoll_linux::clocks::Clock;
use systoll_trace::procfs;

use crate::common::{Scratch, run};

/// initdb wants an account that has a name.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Redis,
    Postgres,
}

pub struct Server {
    kind: Kind,
    process: TiedChild,
    port: String,
    _folder: Scratch,
}

/// A client at work.
pub struct Load<'a> {
    server: &'a Server,
    client: TiedChild,
    requests_before: f64,
}

fn postgres_program(name: &str) -> Command {
    let mut versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
    Command::new(versions.find(|version| version.join("bin/pgbench").exists()).unwrap().join("bin").join(name))
}

impl Kind {
    /// The server makes this once for each request.
    pub fn reply_call(self) -> &'static str {
        if self == Kind::Redis { "write" } else { "sendto" }
    }
}

impl Server {
    /// It keeps this thread's group and CPU. For PostgreSQL, `data` is from [`Server::postgres_data`].
    pub fn start(kind: Kind, data: Option<&Scratch>) -> Server {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let folder = Scratch::new();
        chown(folder.path(""), Some(NOBODY), None).unwrap();
        let mut server;
        if kind == Kind::Redis {
            // Debian's redis-tools has the server under another name, without the service that redis-server would start.
            server = Command::new("redis-check-rdb");
            server.arg0("redis-server").args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
        } else {
            let mut first = postgres_program("initdb");
            first.args("--no-sync --auth trust -U bench data".split(' ')).uid(NOBODY);
            let mut copy = Command::new("cp");
            let prepare = data.map_or(&mut first, |data| copy.arg("-a").arg(data.path("data")).arg("."));
            run(prepare.current_dir(folder.path("")), b"").exits(0);
            server = postgres_program("postgres");
            server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port, "--autovacuum=off", "--fsync=off"]);
        }
        server.current_dir(folder.path("")).uid(NOBODY).stdout(Stdio::null()).stderr(Stdio::null());
        let server = Server { kind, process: TiedChild::spawn(&mut server).unwrap(), port, _folder: folder };
        let is_ready = || match kind {
            Kind::Redis => TcpStream::connect(format!("127.0.0.1:{}", server.port)).is_ok(),
            Kind::Postgres => run(&mut server.client("pg_isready", ""), b"").code == 0,
        };
        while !is_ready() {
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    /// With pgbench's tables.
    pub fn postgres_data() -> Scratch {
        let mut server = Server::start(Kind::Postgres, None);
        run(&mut server.client("pgbench", "-i -q postgres"), b"").exits(0);
        server.stop();
        std::mem::replace(&mut server._folder, Scratch::new())
    }

    fn stop(&mut self) {
        if self.process.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.process.0), Signal::INT).unwrap();
            self.process.0.wait().unwrap();
        }
    }

    fn client(&self, name: &str, words: &str) -> Command {
        let mut client = Command::new("chrt");
        let program = if self.kind == Kind::Redis { Command::new(name) } else { postgres_program(name) };
        client.args(["--batch", "0"]).arg(program.get_program());
        client.args(["-h", "127.0.0.1", "-p", &self.port]).args(words.split_whitespace()).env("PGUSER", "bench");
        client
    }

    pub fn pid(&self) -> i32 {
        self.process.0.id() as i32
    }

    /// With that of its children, living or not.
    pub fn cpu_ns(&self) -> f64 {
        let stat = procfs::text(self.pid(), "stat").unwrap();
        let ticks: f64 = stat.rsplit(' ').skip(35).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        let living =
            procfs::processes_under(&[self.pid()]).into_iter().filter_map(|pid| Clock::of_process(pid).read_ns());
        living.sum::<i64>() as f64 + ticks * 1e9 / rustix::param::clock_ticks_per_second() as f64
    }

    fn redis_requests(&self) -> f64 {
        let (mut stream, mut text) = (TcpStream::connect(format!("127.0.0.1:{}", self.port)).unwrap(), String::new());
        stream.write_all(b"INFO stats\r\nQUIT\r\n").and_then(|()| stream.read_to_string(&mut text)).unwrap();
        systoll_formats::proc::field(&text, "total_commands_processed").unwrap().parse().unwrap()
    }

    /// pgbench stops after so many seconds, and redis-benchmark when the load is ended.
    pub fn load(&self, seconds: u32) -> Load<'_> {
        let (mut client, requests_before) = match self.kind {
            Kind::Redis => (self.client("redis-benchmark", "-t get -n 1000000000 --csv"), self.redis_requests()),
            Kind::Postgres => (self.client("pgbench", &format!("-n -S -P 1 -T {seconds} postgres")), 0.0),
        };
        Load {
            server: self,
            client: TiedChild::spawn(client.stdout(Stdio::piped()).stderr(Stdio::piped())).unwrap(),
            requests_before,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Load<'_> {
    /// Of pgbench, as soon as that second is over.
    pub fn rate_in_second(mut self, second: usize) -> f64 {
        let line = BufReader::new(self.client.0.stderr.take().unwrap()).lines().nth(second - 1).unwrap().unwrap();
        line.split(' ').nth(3).unwrap().parse().unwrap()
    }

    /// How many requests were served.
    pub fn end(mut self) -> f64 {
        if self.server.kind == Kind::Redis {
            drop(self.client);
            return self.server.redis_requests() - self.requests_before;
        }
        let text = std::io::read_to_string(self.client.0.stdout.take().unwrap()).unwrap();
        // Its backend must have been reaped, or its time would be missed.
        std::thread::sleep(Duration::from_millis(50));
        systoll_formats::proc::field(&text, "number of transactions actually processed").unwrap().parse().unwrap()
    }
}
