//! Text in aligned columns, for stdout.

use stockade_text::safe_line;

/// Lines whose cells are aligned. A cell may be an agent's text.
pub(crate) fn columns<const N: usize>(lines: &[[String; N]]) -> String {
    let lines: Vec<[String; N]> = lines
        .iter()
        .map(|cells| cells.each_ref().map(|cell| inline(cell)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|at| {
        lines
            .iter()
            .map(|cells| cells[at].chars().count())
            .max()
            .unwrap_or(0)
            .min(80)
    });
    let padded = |cells: &[String; N]| -> String {
        cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect()
    };
    lines
        .iter()
        .map(|cells| format!("{}\n", padded(cells).trim_end()))
        .collect()
}

/// Escaped and on one line, so that it can neither drive a terminal nor pose as another row.
pub(crate) fn inline(text: &str) -> String {
    safe_line(text).into_owned()
}
