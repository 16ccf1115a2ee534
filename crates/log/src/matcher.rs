//! The rules of one set that matched a logged event, or may have.

use hashbrown::HashMap;
use systoll_rules::event::NameType;
use systoll_rules::explain::{EventType, RecordedName};
use systoll_rules::rule::{Action, Attr, Field, List, Op, Rule, UNSET};

use crate::fields::{Truth, View, Watch, common};
use crate::locate::Whereabouts;
use crate::paths::{PathId, RulePaths};

/// The bit of [`Match::open`] that stands for the rule's watched path, or for all of a task rule.
const WHOLE: u64 = 1 << 63;
/// Later names of one call count as this one.
const LAST_NAME: usize = 15;
/// Of the entries that one thread has listed by call.
const MOST_LISTED: usize = 1 << 20;

/// When the kernel tries a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Fork,
    /// For an io_uring operation inside the call.
    Inline,
    /// In the inode hash, as the call deletes the watched file.
    Early,
    List,
    Hash,
}

/// A rule whose fields all hold, but for the open ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Match {
    pub entry: u32,
    pub stage: Stage,
    /// In the inode hash, the number of the name that it matches.
    pub name: u8,
    /// A bit for each of its tests that the records leave open.
    pub open: u64,
}

/// Something unknown that is the same for every rule of either set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The name of this number is that file.
    File(PathId, u8),
    Tree(PathId),
    /// With the number of a name, for a test that is tried on one.
    Test(u32, Option<u8>),
}

/// Numbers for what the two sets share.
#[derive(Default)]
pub struct Vocabulary {
    tests: HashMap<Vec<Field>, u32>,
    pub keys: Vec<String>,
    pub key_ids: HashMap<String, u32>,
}

impl Vocabulary {
    fn test_id(&mut self, fields: Vec<Field>) -> u32 {
        let next = self.tests.len() as u32;
        *self.tests.entry(fields).or_insert(next)
    }

    fn key_id(&mut self, key: &str) -> u32 {
        *self.key_ids.entry_ref(key).or_insert_with(|| {
            self.keys.push(key.to_owned());
            self.keys.len() as u32 - 1
        })
    }
}

struct Test {
    field: Field,
    id: u32,
    program: Option<PathId>,
}

/// A rule, ready for millions of events.
pub struct Compiled<'a> {
    pub rule: &'a Rule,
    pub key: Option<u32>,
    /// Whether it would not load today, for the lack of something that the log's own set needs too.
    pub is_held_back: bool,
    tests: Vec<Test>,
    watch: Option<(PathId, Watch)>,
    /// Of all its fields together.
    whole_id: u32,
}

/// The task, exit and io_uring lists of one set.
pub struct Matcher<'a> {
    pub entries: Vec<Compiled<'a>>,
    /// Each with whether it was in force as the log was written. Processes that are older than such a rule escape it.
    at_fork: Vec<(u32, bool)>,
    /// The others that watch no path.
    plain: Vec<u32>,
    watches: Vec<u32>,
    by_path: Vec<Vec<u32>>,
}

/// One thread's lists for one matcher.
#[derive(Default)]
pub struct Scratch {
    by_call: HashMap<EventType, Vec<u32>>,
    listed: usize,
    watches: Vec<u32>,
}

impl<'a> Matcher<'a> {
    /// Of all of a set's rules, of which only `loaded` can match.
    pub fn of(
        rules: impl Iterator<Item = &'a Rule>,
        loaded: &[(u32, &Rule)],
        in_force: &[&Rule],
        paths: &RulePaths,
        vocabulary: &mut Vocabulary,
    ) -> Matcher<'a> {
        let entries: Vec<Compiled<'a>> = rules.map(|rule| Compiled::of(rule, paths, vocabulary)).collect();
        let (mut at_fork, mut plain, mut watches) = (Vec::new(), Vec::new(), Vec::new());
        let mut by_path = vec![Vec::new(); paths.count()];
        for (entry, rule) in loaded.iter().filter(|(_, rule)| rule.list.is_counted()) {
            match entries[*entry as usize].watch {
                _ if rule.list == List::Task => at_fork.push((*entry, in_force.contains(rule))),
                None => plain.push(*entry),
                Some((id, _)) => {
                    [&mut watches, &mut by_path[id as usize]].into_iter().for_each(|list| list.push(*entry))
                }
            }
        }
        Matcher { entries, at_fork, plain, watches, by_path }
    }

    /// Without any, the kernel collects no names.
    pub fn has_counted_rules(&self) -> bool {
        self.at_fork.len() + self.plain.len() + self.watches.len() > 0
    }

    /// In the order of their entries. `doubted` are the actions whose rules doubt the names.
    pub fn find(
        &self,
        view: &View<'_>,
        doubted: &[Action],
        inline: &[u32],
        scratch: &mut Scratch,
        found: &mut Vec<Match>,
    ) {
        found.clear();
        let event_type = view.recorded.event_type;
        let view_of = |rule: &Rule| View { doubts_names: doubted.contains(&rule.action), ..*view };
        for (entry, was_in_force) in &self.at_fork {
            let truth = self.entries[*entry as usize].held_at_fork(view).filter(|holds| !holds || !was_in_force);
            let open = if truth.is_none() { WHOLE } else { 0 };
            found.extend((truth != Some(false)).then_some(Match { entry: *entry, stage: Stage::Fork, name: 0, open }));
        }
        let mut sure_from = u32::MAX;
        for entry in self.plain_for(event_type, &mut scratch.by_call, &mut scratch.listed) {
            let compiled = &self.entries[*entry as usize];
            compiled.find(*entry, &view_of(compiled.rule), found);
            if found.last().is_some_and(|last| last.stage == Stage::List && last.open == 0) {
                sure_from = *entry;
                break;
            }
        }
        let has_deletion = view.recorded.names.iter().any(|name| name.nametype == NameType::Delete);
        for entry in self.watches_for(view, &mut scratch.watches) {
            let compiled = &self.entries[*entry as usize];
            // A watch on a deleted file is tried first, and can lend its key to a keyless rule above it.
            if (*entry < sure_from || has_deletion) && compiled.is_for(event_type) {
                compiled.find(*entry, &view_of(compiled.rule), found);
            }
        }
        for entry in self.plain.iter().chain(&self.watches).filter(|_| !inline.is_empty()) {
            let rule = self.entries[*entry as usize].rule;
            let is_tried = rule.list == List::Uring && inline.iter().any(|op| rule.mask.contains(*op));
            found.extend(is_tried.then_some(Match { entry: *entry, stage: Stage::Inline, name: 0, open: WHOLE }));
        }
        found.sort_by_key(|found| found.entry);
        found.dedup();
    }

    fn plain_for<'s>(
        &self,
        event_type: EventType,
        lists: &'s mut HashMap<EventType, Vec<u32>>,
        listed: &mut usize,
    ) -> &'s [u32] {
        if *listed > MOST_LISTED {
            (*lists, *listed) = (HashMap::new(), 0);
        }
        lists.entry(event_type).or_insert_with(|| {
            let list = Vec::from_iter(
                self.plain.iter().copied().filter(|entry| self.entries[*entry as usize].is_for(event_type)),
            );
            *listed += 16 + list.len();
            list
        })
    }

    fn watches_for<'s>(&'s self, view: &View<'_>, near: &'s mut Vec<u32>) -> &'s [u32] {
        near.clear();
        for place in &view.places.files {
            match place {
                Whereabouts::Nowhere => {}
                Whereabouts::At(spots) => {
                    let spots = &spots[usize::from(spots[0] == spots[1])..];
                    near.extend(
                        spots
                            .iter()
                            .flat_map(|spot| view.paths.around(*spot))
                            .flat_map(|id| &self.by_path[id as usize]),
                    );
                }
                _ => return &self.watches,
            }
        }
        near.sort_unstable();
        near.dedup();
        near
    }

    /// What must hold for it to be a match.
    pub fn conditions(&self, found: &Match) -> Vec<Condition> {
        let compiled = &self.entries[found.entry as usize];
        let name = matches!(found.stage, Stage::Early | Stage::Hash).then_some(found.name);
        let whole = (found.open & WHOLE != 0).then(|| match (compiled.watch, name) {
            (Some((id, _)), Some(name)) => Condition::File(id, name),
            (Some((id, _)), None) if found.stage == Stage::List => Condition::Tree(id),
            _ => Condition::Test(compiled.whole_id, None),
        });
        let open = compiled.tests.iter().enumerate().filter(|(position, _)| found.open & bit(*position) != 0);
        let is_of_name = |test: &Test| test.field.attr().is_some_and(Attr::is_of_name);
        open.map(|(_, test)| Condition::Test(test.id, name.filter(|_| is_of_name(test)))).chain(whole).collect()
    }
}

fn bit(position: usize) -> u64 {
    1 << position.min(62)
}

impl<'a> Compiled<'a> {
    fn of(rule: &'a Rule, paths: &RulePaths, vocabulary: &mut Vocabulary) -> Compiled<'a> {
        let watch = rule.fields.iter().find_map(|field| match field {
            Field::Path(path) => Some((paths.spelled(path), Watch::File)),
            Field::Dir(path) => Some((paths.spelled(path), Watch::Tree)),
            Field::Watch(path) => Some((paths.spelled(path), Watch::Either)),
            _ => None,
        });
        let fields = || rule.fields.iter().filter(|field| field.watched_path().is_none()).map(Field::resolved);
        // No rule has an empty path, so this one keeps the ids of whole rules apart from those of fields.
        let whole_id = vocabulary.test_id(fields().chain([Field::Path(String::new())]).collect());
        let test = |field: Field| Test {
            id: vocabulary.test_id(vec![field.clone()]),
            program: field.path().map(|path| paths.spelled(path)),
            field,
        };
        let tests = fields().map(test).collect();
        Compiled {
            rule,
            key: rule.key.as_deref().map(|key| vocabulary.key_id(key)),
            is_held_back: false,
            tests,
            watch,
            whole_id,
        }
    }

    fn is_for(&self, event_type: EventType) -> bool {
        let rule = self.rule;
        match (rule.list, event_type) {
            (List::Exit, EventType::Call(_, nr)) | (List::Uring, EventType::Operation(nr)) => rule.mask.contains(nr),
            // The context of an io_uring worker has 0 for its call.
            (List::Exit, EventType::Operation(_)) => rule.is_hashed() && rule.mask.contains(0),
            _ => false,
        }
    }

    /// The bits of the tests that are open, or `None` if one fails.
    fn open_tests(&self, view: &View<'_>, name: Option<&RecordedName<'_>>, lacks_a_name: bool) -> Option<u64> {
        let mut open = 0;
        for (position, test) in self.tests.iter().enumerate() {
            let truth = match (&test.field, test.program) {
                (Field::Exe { op, .. }, Some(id)) => view.is_program(id).map(|is| is == (*op == Op::Eq)),
                (Field::Compare { right, .. }, _) if lacks_a_name && right.is_of_name() => None,
                (Field::Number { attr: Attr::FileType, .. } | Field::Label(_), _) if lacks_a_name => None,
                (field, _) => view.holds(field, name),
            };
            match truth {
                Some(false) => return None,
                Some(true) => {}
                None => open |= bit(position),
            }
        }
        Some(open)
    }

    fn find(&self, entry: u32, view: &View<'_>, found: &mut Vec<Match>) {
        let mut add = |stage: Stage, name: Option<usize>, place: Truth| {
            let named = name.map(|index| &view.recorded.names[index]);
            // A rename has yet to record its new name when the old one goes.
            let lacks_a_name =
                stage == Stage::Early && view.recorded.names.iter().any(|it| it.nametype == NameType::Create);
            let open = (place != Some(false)).then(|| self.open_tests(view, named, lacks_a_name)).flatten();
            let (name, whole) = (name.unwrap_or(0).min(LAST_NAME) as u8, if place.is_none() { WHOLE } else { 0 });
            let new = open.map(|open| Match { entry, stage, name, open: open | whole });
            found.extend(new.filter(|new| found.last() != Some(new)));
        };
        let is_hashed = self.watch.map_or_else(|| self.rule.is_hashed(), |(_, watch)| watch != Watch::Tree);
        for (index, name) in view.recorded.names.iter().enumerate().filter(|_| is_hashed) {
            let place = self.watch.map_or(Some(true), |(id, watch)| view.is_file(index, id, watch));
            match (name.nametype, self.watch) {
                _ if place == Some(false) => {}
                // The call has not returned yet. And a rename over the file leaves the watch on the new one.
                (NameType::Delete, Some(_)) if self.needs_result() || is_replaced(view, index) => {}
                (NameType::Delete, Some(_)) => add(Stage::Early, Some(index), place),
                _ => add(Stage::Hash, Some(index), place),
            }
        }
        let is_of_worker = matches!(view.recorded.event_type, EventType::Operation(_)) && self.rule.list == List::Exit;
        match self.watch {
            None if !is_hashed => add(Stage::List, None, Some(true)),
            Some((id, watch)) if watch != Watch::File && !is_of_worker => {
                add(Stage::List, None, view.is_in_tree(id, watch))
            }
            _ => {}
        }
    }

    fn needs_result(&self) -> bool {
        self.tests.iter().any(|test| matches!(test.field.attr(), Some(Attr::Exit | Attr::Success)))
    }

    /// A record has the ids of the moment. At its fork the process may have had its login user's, or root's.
    fn held_at_fork(&self, view: &View<'_>) -> Truth {
        let numbers = &view.recorded.numbers;
        let mut all = Some(true);
        for test in &self.tests {
            let truth = match test.field {
                // At a fork the child is not `current`, so no program is ever its own.
                Field::Exe { op, .. } => Some(op == Op::Ne),
                Field::Number { attr, op, value } if attr.is_user_id() => {
                    let login = numbers.get(Attr::Auid).map(|id| if id == UNSET { 0 } else { id });
                    let earlier = if attr == Attr::Auid { [Some(UNSET); 2] } else { [Some(0), login] };
                    common(earlier.into_iter().chain([numbers.get(attr)]).map(|id| Some(op.holds(id?, value))))
                }
                _ => None,
            };
            all = if truth == Some(false) { return truth } else { all.and(truth) };
        }
        all
    }
}

fn is_replaced(view: &View<'_>, deleted: usize) -> bool {
    let names = &view.recorded.names;
    let is_new_one = |name: &RecordedName<'_>| name.nametype == NameType::Create && name.path == names[deleted].path;
    // The first that a rename deletes is the one that it moves, which can have the same name in another directory.
    names[..deleted].iter().any(|name| name.nametype == NameType::Delete)
        && names[deleted..].iter().take(2).any(is_new_one)
}
