//! The formats of the kernel and of other tools. Nothing here looks at the live machine.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod audit_log;
pub mod auditd_conf;
pub mod btf;
pub mod folded;
pub mod function_graph;
pub mod kallsyms;
pub mod maps;
pub mod mounts;
pub mod perf_samples;
pub mod perf_stat;
pub mod proc;
pub mod tracepoint;
