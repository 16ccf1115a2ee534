//! GRUB's menus, and how the value of `default` leads through them to an entry.

/// One line of a menu.
pub struct Node {
    pub id: String,
    pub title: String,
    pub is_conditional: bool,
    /// RHEL 7 gives a new kernel's entry the id of the one that it was copied from.
    pub has_borrowed_id: bool,
    pub leads_to: Target,
}

/// What a line of a menu opens: an entry, by its index, or a submenu.
pub enum Target {
    Entry(usize),
    Menu(Vec<Node>),
}

/// `>` parts the levels, and `>>` stands for a `>` in a name.
fn levels(value: &str) -> Vec<String> {
    value.replace(">>", "\n").split('>').map(|level| level.replace('\n', ">")).collect()
}

/// GRUB takes the first node that has the name as its title or id, unless the name starts like a number. Red Hat's,
/// which has blscfg, tries all ids, then all titles, and then the number.
fn find(menu: &[Node], name: &str, is_bls: bool) -> Option<(usize, &'static str)> {
    let by = |of: fn(&Node) -> &String, way| Some((menu.iter().position(|node| of(node) == name)?, way));
    let mut named = [by(|node| &node.id, "by id"), by(|node| &node.title, "by title")].into_iter().flatten();
    let by_number = |digits: &str| Some((digits.parse().ok().filter(|at| *at < menu.len())?, "by position"));
    match name.split(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default() {
        _ if is_bls => named.next().or_else(|| by_number(name)),
        "" => named.min_by_key(|found| found.0),
        digits => by_number(digits),
    }
}

/// The entry, and by what the value names it.
pub fn choose(mut menu: &[Node], value: &str, is_bls: bool) -> (Option<usize>, &'static str) {
    let (mut levels, mut how) = (levels(value).into_iter(), "");
    loop {
        let found = find(menu, &levels.next().unwrap_or_default(), is_bls);
        let (at, way) = found.unwrap_or((0, "which names no entry, so the first of its menu is taken"));
        how = if how.starts_with("which") { how } else { way };
        let matter = if way.ends_with("id") || way.ends_with("title") { at..=at } else { 0..=at };
        match menu.get(matter).filter(|nodes| nodes.iter().all(|node| !node.is_conditional)) {
            None if menu.is_empty() => return (None, "which leads to an empty menu"),
            None => return (None, "which depends on an entry that the menu may not have"),
            Some(_) => {}
        }
        match &menu[at].leads_to {
            Target::Entry(index) => return (Some(*index), how),
            Target::Menu(inner) => menu = inner,
        }
    }
}

/// Calls `each` with every entry's index, its path by positions, and its path by the names that last best.
pub fn name_entries(menu: &[Node], above: [&str; 2], is_bls: bool, each: &mut dyn FnMut(usize, String, String)) {
    let mut uses = std::collections::BTreeMap::<&str, usize>::new();
    for node in menu {
        let names = [Some(&node.id), Some(&node.title).filter(|title| **title != node.id)];
        names.into_iter().flatten().for_each(|name| *uses.entry(name).or_default() += 1);
    }
    for (at, node) in menu.iter().enumerate() {
        // Without blscfg, GRUB takes whatever starts with a digit for a position.
        let is_usable = |name: &&String| {
            uses[name.as_str()] == 1
                && name.starts_with(|first: char| first != '>' && (is_bls || !first.is_ascii_digit()))
                && !name.contains(char::is_control)
        };
        let names = if node.has_borrowed_id { [&node.title, &node.id] } else { [&node.id, &node.title] };
        let name = names.into_iter().find(is_usable).map_or_else(|| at.to_string(), |name| name.replace('>', ">>"));
        let [positions, names] = [format!("{}{at}", above[0]), format!("{}{name}", above[1])];
        match &node.leads_to {
            Target::Entry(index) => each(*index, positions, names),
            Target::Menu(inner) => name_entries(inner, [&format!("{positions}>"), &format!("{names}>")], is_bls, each),
        }
    }
}
