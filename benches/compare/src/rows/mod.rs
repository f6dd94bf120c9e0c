//! The comparisons, and their targets.

mod acp;
mod check;
mod confine;
mod container;
mod direct;
mod inside;
mod redact;
mod sdk;
mod staged;
mod start;
mod tree;
mod tunnel;

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, Figures};
pub(crate) use acp::agent;
pub(crate) use container::work;
pub(crate) use direct::connect;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) work: &'static str,
    pub(crate) peer: &'static str,
    pub(crate) target: Target,
    pub(crate) unit: Unit,
    pub(crate) growth: Growth,
    /// Whether it starts a sandbox, which costs root and an ordinary user different things.
    pub(crate) sandboxed: bool,
    /// A program that must be built beside this one.
    pub(crate) needs: Option<&'static str>,
    pub(crate) measure: fn(&Bench) -> Result<Figures>,
}

pub(crate) enum Target {
    None,
    /// The most that our figure may be, as a multiple of the peer's.
    Ratio(f64),
    /// Such a multiple, and then this much more in the row's unit.
    RatioPlus(f64, f64),
    /// The most that it may be, in the row's unit.
    Most(f64),
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Seconds,
    Bytes,
}

/// What a larger size multiplies, and what may grow with it.
#[derive(PartialEq)]
pub(crate) enum Growth {
    Unsized,
    Linear(&'static str),
    FlatMemory(&'static str),
    FlatTime(&'static str),
    /// The memory is other processes', and is not measured.
    LinearTime(&'static str),
}

impl Row {
    fn new(
        name: &'static str,
        work: &'static str,
        peer: &'static str,
        measure: fn(&Bench) -> Result<Figures>,
    ) -> Self {
        Self {
            name,
            work,
            peer,
            target: Target::None,
            unit: Unit::Seconds,
            growth: Growth::Unsized,
            sandboxed: false,
            needs: None,
            measure,
        }
    }

    fn at_most(mut self, ratio: f64) -> Self {
        self.target = Target::Ratio(ratio);
        self
    }

    fn grows(mut self, growth: Growth) -> Self {
        self.growth = growth;
        self
    }

    fn sandboxed(mut self) -> Self {
        self.sandboxed = true;
        self
    }

    fn needs(mut self, program: &'static str) -> Self {
        self.needs = Some(program);
        self
    }
}

/// Rows that write much come last, so that the disk is quiet for the others.
static ROWS: std::sync::LazyLock<Vec<Row>> = std::sync::LazyLock::new(|| {
    [
        start::rows(),
        sdk::rows(),
        confine::rows(),
        redact::rows(),
        acp::rows(),
        tunnel::rows(),
        direct::rows(),
        inside::rows(),
        container::rows(),
        check::rows(),
        staged::rows(),
        tree::rows(),
    ]
    .into_iter()
    .flatten()
    .collect()
});

pub(crate) fn named(name: &str) -> Result<&'static Row> {
    let row = ROWS.iter().find(|row| row.name == name);
    row.with_context(|| format!("there is no row {name:?}"))
}

/// The rows that have one of `names`, or start with one. With no names, every row.
pub(crate) fn select(names: &[String], exact: bool) -> Result<Vec<&'static Row>> {
    let fits = |row: &Row, name: &str| row.name == name || (!exact && row.name.starts_with(name));
    for name in names {
        ensure!(
            ROWS.iter().any(|row| fits(row, name)),
            "no row starts with {name:?}; the rows are {}",
            Vec::from_iter(ROWS.iter().map(|row| row.name)).join(", ")
        );
    }
    let wanted = |row: &&Row| names.is_empty() || names.iter().any(|name| fits(row, name));
    Ok(ROWS.iter().filter(wanted).collect())
}
