//! Judging the figures, and the tables that show them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::measure::Figures;
use crate::rows::{self, Growth, Row, Target, Unit};

/// Growth comes from one or two rounds at the larger size, so it may be this far past its bound.
const NOISE: f64 = 1.1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Line {
    pub(crate) row: String,
    pub(crate) root: bool,
    pub(crate) figures: Figures,
    pub(crate) scaled: Option<Figures>,
}

/// A row's cells, and whether it met its target if it has one.
type Judged = (Vec<String>, Option<bool>);

/// A Markdown table, and whether every target in it was met.
pub(crate) fn table(lines: &[Line], scale: Option<f64>) -> Result<(String, bool)> {
    let head = match scale {
        None => "Row|Work|Beside|Ours|Peer|Ratio|Target|Result",
        Some(_) => "Row|What grows|Time|Grew|Peer grew|Peak memory|Grew|Bound|Result",
    };
    let mut grid = vec![head.split('|').map(String::from).collect::<Vec<_>>()];
    let mut all_met = true;
    for line in lines {
        let row = rows::named(&line.row)?;
        let (cells, met) = match scale.zip(line.scaled) {
            None => comparison(row, line.figures),
            Some((scale, scaled)) => growth(row, line.figures, scaled, scale),
        };
        let name = match (row.sandboxed, line.root) {
            (false, _) => row.name.into(),
            (true, true) => format!("{} (root)", row.name),
            (true, false) => format!("{} (user)", row.name),
        };
        let result = met.map_or("", |met| if met { "met" } else { "MISSED" });
        grid.push([vec![name], cells, vec![result.into()]].concat());
        all_met &= met != Some(false);
    }
    Ok((layout(grid), all_met))
}

/// A row's result in a few words, for whoever waits for the table.
pub(crate) fn brief(row: &Row, line: &Line) -> String {
    let figures = |figures: Figures| {
        let peer = figures
            .peer
            .map(|peer| format!(" beside {}", show(row.unit, peer)));
        show(row.unit, figures.ours) + &peer.unwrap_or_default()
    };
    let all = [line.figures].into_iter().chain(line.scaled).map(figures);
    format!("{}: {}", row.name, Vec::from_iter(all).join(", then "))
}

fn comparison(row: &Row, Figures { ours, peer, .. }: Figures) -> Judged {
    let ratio = peer.map(|peer| ours / peer);
    let (target, met) = match row.target {
        Target::None => (String::new(), None),
        Target::Ratio(most) => (factor(most), Some(ratio.is_some_and(|ratio| ratio <= most))),
        Target::RatioPlus(most, more) => (
            format!("{} + {}", factor(most), show(row.unit, more)),
            Some(peer.is_some_and(|peer| ours <= most * peer + more)),
        ),
        Target::Most(most) => (show(row.unit, most), Some(ours <= most)),
    };
    let cells = vec![
        row.work.into(),
        row.peer.into(),
        show(row.unit, ours),
        peer.map(|peer| show(row.unit, peer)).unwrap_or_default(),
        ratio.map(factor).unwrap_or_default(),
        target,
    ];
    (cells, met)
}

fn growth(row: &Row, small: Figures, large: Figures, scale: f64) -> Judged {
    let (time, memory) = (
        large.ours / small.ours,
        large.peak as f64 / small.peak as f64,
    );
    let (what, time_bound, memory_bound) = match row.growth {
        Growth::Linear(what) => (what, scale, Some(scale)),
        Growth::LinearTime(what) => (what, scale, None),
        Growth::FlatMemory(what) => (what, scale, Some(1.0)),
        Growth::FlatTime(what) => (what, 1.0, Some(scale)),
        Growth::Unsized => ("", 1.0, Some(1.0)),
    };
    let if_measured = |cell| memory_bound.map_or(String::new(), |_| cell);
    let pair = |unit, small, large| format!("{} to {}", show(unit, small), show(unit, large));
    let peers = large.peer.zip(small.peer);
    let cells = vec![
        what.into(),
        pair(row.unit, small.ours, large.ours),
        factor(time),
        peers.map_or(String::new(), |(large, small)| factor(large / small)),
        if_measured(pair(Unit::Bytes, small.peak as f64, large.peak as f64)),
        if_measured(factor(memory)),
        format!(
            "{time_bound}x{}",
            memory_bound.map_or(String::new(), |bound| format!(", {bound}x"))
        ),
    ];
    let met =
        time <= time_bound * NOISE && memory_bound.is_none_or(|bound| memory <= bound * NOISE);
    (cells, Some(met))
}

fn factor(value: f64) -> String {
    format!("{value:.2}x")
}

pub(crate) fn show(unit: Unit, value: f64) -> String {
    match (unit, value) {
        (Unit::Bytes, _) => format!("{:.1} MiB", value / f64::from(1 << 20)),
        (Unit::Seconds, 1.0..) => format!("{value:.2} s"),
        (Unit::Seconds, 0.1..) => format!("{:.0} ms", value * 1e3),
        (Unit::Seconds, _) => format!("{:.2} ms", value * 1e3),
    }
}

fn layout(mut grid: Vec<Vec<String>>) -> String {
    let widest = |column: usize| grid.iter().map(|cells| cells[column].len()).max();
    let widths: Vec<usize> = (0..grid[0].len()).filter_map(widest).collect();
    grid.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let mut text = String::new();
    for cells in &grid {
        for (cell, &width) in cells.iter().zip(&widths) {
            text += &format!("| {cell:width$} ");
        }
        text += "|\n";
    }
    text
}
