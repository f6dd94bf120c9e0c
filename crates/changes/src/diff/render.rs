//! A diff as text for a terminal. Nothing in it comes from the agent without being escaped.

use std::fmt::Display;

use super::patch::git_mode;
use super::{Concern, Diff, FileDiff};
use crate::Version;

const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

struct Page {
    text: String,
    colour: bool,
}

impl Page {
    fn paint(&self, style: &str, text: &str) -> String {
        if self.colour && !text.is_empty() {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }

    fn line(&mut self, style: Option<&str>, text: &str) {
        let painted = style.map_or_else(|| text.to_owned(), |style| self.paint(style, text));
        self.text.extend([&*painted, "\n"]);
    }

    fn section(&mut self, title: &str, items: impl ExactSizeIterator<Item = impl Display>) {
        if items.len() > 0 {
            self.line(Some(YELLOW), title);
            items.for_each(|item| self.line(None, &format!("  {item}")));
            self.line(None, "");
        }
    }

    fn file(&mut self, file: &FileDiff) {
        let path = &file.change.path;
        let old = file.change.old;
        let new = file.change.new;
        let mode =
            |side: Option<Version>| side.map(|version| git_mode(version.kind, version.executable));
        self.line(Some(BOLD), &format!("diff a/{path} b/{path}"));
        let private = file.private_mode.as_ref().map(|mode| format!("100{mode}"));
        match (mode(old), private.as_deref().or(mode(new))) {
            (None, Some(new)) => self.line(Some(BOLD), &format!("new file mode {new}")),
            (Some(old), None) => self.line(Some(BOLD), &format!("deleted file mode {old}")),
            (Some(old), Some(new)) if old != new => {
                self.line(Some(BOLD), &format!("mode {old} -> {new}"))
            }
            _ => {}
        }
        let Some(hunks) = &file.hunks else {
            return self.line(None, &unshown(file));
        };
        if !hunks.is_empty() {
            self.line(
                Some(BOLD),
                &old.map_or("--- /dev/null".into(), |_| format!("--- a/{path}")),
            );
            self.line(
                Some(BOLD),
                &new.map_or("+++ /dev/null".into(), |_| format!("+++ b/{path}")),
            );
        }
        for line in hunks.split_terminator('\n') {
            let style = [('+', GREEN), ('-', RED), ('@', CYAN)]
                .into_iter()
                .find(|(sign, _)| line.starts_with(*sign));
            let (line, ending) = line
                .strip_suffix('\r')
                .map_or((line, ""), |line| (line, "^M"));
            self.line(
                style.map(|(_, style)| style),
                &(stockade_text::safe_text(line) + ending),
            );
        }
    }
}

fn unshown(file: &FileDiff) -> String {
    let len = |side: Option<Version>| side.map_or(0, |version| version.len);
    format!(
        "binary or large, {} -> {} bytes",
        len(file.change.old),
        len(file.change.new)
    )
}

impl Diff {
    /// What needs a closer look, then the unified diff. Safe to print.
    pub fn unified(&self, colour: bool) -> String {
        let mut page = self.preface(colour);
        self.files.iter().for_each(|file| page.file(file));
        if !self.withheld_edits.is_empty() {
            page.line(
                Some(YELLOW),
                "\nWithheld edits, which land only if you name them:",
            );
            self.withheld_edits.iter().for_each(|file| page.file(file));
        }
        page.text
    }

    /// What needs a closer look, then one line for each file and the totals. Safe to print.
    pub fn stat(&self, colour: bool) -> String {
        let mut page = self.preface(colour);
        let width = self
            .files
            .iter()
            .map(|file| file.change.path.to_string().chars().count())
            .max()
            .unwrap_or(0)
            .min(60);
        let most = self
            .files
            .iter()
            .map(|file| file.added + file.removed)
            .max()
            .unwrap_or(0)
            .max(40);
        for file in &self.files {
            let bar = |style, sign: &str, lines: usize| {
                page.paint(style, &sign.repeat((lines * 40).div_ceil(most)))
            };
            let detail = match file.hunks {
                Some(_) => format!(
                    "{:>4} {}{}",
                    file.added + file.removed,
                    bar(GREEN, "+", file.added),
                    bar(RED, "-", file.removed)
                ),
                None => unshown(file),
            };
            page.line(
                None,
                format!(" {:width$} | {detail}", file.change.path).trim_end(),
            );
        }
        if !self.files.is_empty() {
            let (added, removed) = self.files.iter().fold((0, 0), |sum, file| {
                (sum.0 + file.added, sum.1 + file.removed)
            });
            let files = if self.files.len() == 1 {
                "file"
            } else {
                "files"
            };
            page.line(
                None,
                &format!(" {} {files} changed, +{added} -{removed}", self.files.len()),
            );
        }
        page.text
    }

    fn preface(&self, colour: bool) -> Page {
        let mut page = Page {
            text: String::new(),
            colour,
        };
        let concerns = self.closer_look.iter().map(|look| {
            let why = match look.concern {
                Concern::RunByTools => "a build, an editor, git or CI will run or obey it",
                Concern::NewExecutable => "newly executable",
                Concern::LinkLeadsOut => "a link that leads out of the work tree",
                Concern::NotShown => "its content is not shown",
                Concern::ReplacesIgnored => "it would replace a file of yours that git ignores",
            };
            format!("{}: {why}", look.path)
        });
        page.section("Needs a closer look:", concerns);
        page.section(
            "Cannot pass:",
            self.objections.iter().map(|objection| &objection.message),
        );
        page.section("Edits to what runs the tests:", self.runner_edits.iter());
        page.section("Edits to tests:", self.test_edits.iter());
        page.section("Withheld, and not applied:", self.withheld.iter());
        if self.files.is_empty() {
            page.line(None, "No changes.");
        }
        page
    }
}
