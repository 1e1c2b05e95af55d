//! The outline of a regular expression: its groups, branches and repeats, and which match each prefers.

/// The whole expression, or what one pair of parentheses holds.
#[derive(Clone, Default)]
pub struct Group {
    /// Its number, if it captures.
    pub capture: Option<usize>,
    pub branches: Vec<Vec<Piece>>,
}

/// An atom and its quantifier.
#[derive(Clone)]
pub struct Piece {
    /// In the syntax of the matchers.
    pub atom: String,
    /// Absent for a character, a class, a constraint or a back reference.
    pub group: Option<Group>,
    pub least: usize,
    pub most: Option<usize>,
    /// Absent unless there is a quantifier with a preference of its own.
    pub lazy: Option<bool>,
}

impl Group {
    /// Whether it prefers its shortest match. Its first piece with a preference decides, unless it has branches.
    pub fn shortest(&self) -> Option<bool> {
        match self.branches.as_slice() {
            [only] => only.iter().find_map(Piece::shortest),
            _ => Some(false),
        }
    }

    /// Whether this group, or one within it, passes the test.
    pub fn any(&self, test: &dyn Fn(&Group) -> bool) -> bool {
        test(self) || self.pieces().filter_map(|piece| piece.group.as_ref()).any(|inner| inner.any(test))
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.branches.iter().flatten()
    }

    /// Whether some part prefers its shortest match, or with `false` its longest.
    pub fn has_preference(&self, shortest: bool) -> bool {
        self.any(&|group| {
            group.branches.len() > 1 && !shortest || group.pieces().any(|piece| piece.lazy == Some(shortest))
        })
    }

    /// Whether a matcher that backtracks finds PostgreSQL's match and groups first. If all repeats are of single
    /// characters and prefer alike, the later of each boundary in two matches gives a third. So one match is
    /// the best for every part.
    pub fn is_straight(&self) -> bool {
        let repeats_group = |piece: &Piece| piece.group.is_some() && piece.lazy.is_some();
        let has_choices = self.any(&|group| group.branches.len() > 1 || group.pieces().any(repeats_group));
        !(has_choices || self.has_preference(true) && self.has_preference(false))
    }

    /// Its source with all branches in the opposite order, and its capturing groups in their order there.
    pub fn reversed(&self, captures: &mut Vec<usize>) -> String {
        captures.extend(self.capture);
        let mut piece = |piece: &Piece| match &piece.group {
            Some(group) => piece.quantified(&group.reversed(captures), piece.least, piece.most),
            None => piece.source(),
        };
        let branches: Vec<String> =
            self.branches.iter().rev().map(|branch| branch.iter().map(&mut piece).collect()).collect();
        format!("({}{})", if self.capture.is_some() { "" } else { "?:" }, branches.join("|"))
    }
}

impl Piece {
    pub fn new(atom: String, group: Option<Group>) -> Piece {
        Piece { atom, group, least: 1, most: Some(1), lazy: None }
    }

    pub fn shortest(&self) -> Option<bool> {
        self.lazy.or_else(|| self.group.as_ref()?.shortest()).filter(|_| self.most != Some(0))
    }

    pub fn captures(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.any(&|group| group.capture.is_some()))
    }

    pub fn source(&self) -> String {
        self.quantified(&self.atom, self.least, self.most)
    }

    pub fn quantified(&self, atom: &str, least: usize, most: Option<usize>) -> String {
        let lazy = if self.lazy == Some(true) { "?" } else { "" };
        match most {
            Some(1) if least == 1 => atom.into(),
            Some(most) => format!("{atom}{{{least},{most}}}{lazy}"),
            None => format!("{atom}{{{least},}}{lazy}"),
        }
    }
}
