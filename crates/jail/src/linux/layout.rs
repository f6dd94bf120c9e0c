//! Turns a view into files to create and mounts to make, for the backends that have mounts.

use super::scratch::unique_name;
use super::script::{Mode, Script, Step, When};
use crate::view::{
    Entry, Generated, Grant, Kind, OWN_FOLDER, ResolvedView, Rule, Store, View, rebase,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

/// A path beneath the new root.
pub(super) fn relative(path: &Path) -> PathBuf {
    path.strip_prefix("/").unwrap_or(path).to_owned()
}

/// Holds what is mounted elsewhere, and is covered at the end.
fn backstage() -> PathBuf {
    relative(Path::new(OWN_FOLDER)).join("mounts")
}

/// With an image as the root, this folder lies between it and the writable layer, and has what we create.
///
/// A mount point there covers any link that the image has on its way. And an overlay renames no folder of a lower layer, so the
/// way to each mount stays as it is.
const ADDITIONS: &str = "additions";

fn addition(path: &Path) -> PathBuf {
    Path::new(ADDITIONS).join(relative(path))
}

/// What is mounted over a folder or a file to mask it.
fn masking(dir: bool) -> PathBuf {
    backstage().join(if dir { "blank" } else { "mask" })
}

fn mount_proc(target: PathBuf) -> Step {
    Step::Mount {
        kind: "proc",
        target,
        flags: libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC,
        options: "",
    }
}

/// Mounts `/proc` and covers its entries. No view has a say in it, so it can go first.
pub(super) fn proc(covers: Vec<(PathBuf, Kind)>) -> Script {
    let (top, mut creations) = (PathBuf::from("proc"), Creations::with_masks());
    creations.dir(&top, 0o755);
    let mut script = creations.script;
    script.push(mount_proc(top.clone()));
    let pair = |(path, kind): &(PathBuf, Kind)| match kind {
        Kind::ProcReadOnly => [relative(path), relative(path)],
        _ => [masking(matches!(kind, Kind::Blank)), relative(path)],
    };
    if !covers.is_empty() {
        script.push(Step::Cover(top, covers.iter().flat_map(pair).collect()));
    }
    script
}

/// Files and folders to create, each after its parents.
#[derive(Default)]
pub(super) struct Creations {
    pub(super) script: Script,
    folders: BTreeSet<PathBuf>,
}

impl Creations {
    fn with_masks() -> Self {
        let mut creations = Self::default();
        creations.dir(&masking(true), 0o555);
        creations.file(&masking(false), Generated::default());
        creations
    }

    /// Says that a host folder needs no creating.
    pub(super) fn exists(&mut self, folder: &Path) {
        self.folders.insert(folder.to_owned());
    }

    pub(super) fn dir(&mut self, path: &Path, mode: u32) {
        if !path.as_os_str().is_empty() && self.folders.insert(path.to_owned()) {
            self.add(path, Step::Dir(path.to_owned(), mode));
        }
    }

    pub(super) fn file(&mut self, path: &Path, file: Generated) {
        self.add(path, Step::File(path.to_owned(), file));
    }

    pub(super) fn link(&mut self, path: &Path, target: &Path) {
        self.add(path, Step::Link(path.to_owned(), target.to_owned()));
    }

    fn add(&mut self, path: &Path, step: Step) {
        if let Some(parent) = path.parent() {
            self.dir(parent, 0o755);
        }
        self.script.push(step);
    }
}

/// Where an entry's mount point, or the entry itself, comes from.
enum MountPoint {
    /// We create it in the new root's own file system. The boolean says whether that part is writable.
    Ours(PathBuf, bool),
    /// We create it in a host folder that is the sandbox's alone: a kept home, a staged copy. Or among an image's additions.
    Lent(PathBuf),
    /// It is there already.
    Existing,
}

/// The part of a view that has been laid out.
#[derive(Default)]
pub(super) struct Laid {
    entries: View,
    /// Where the content of each empty folder really is.
    backing: BTreeMap<PathBuf, PathBuf>,
    /// The folders that were created.
    folders: BTreeSet<PathBuf>,
    /// How many places backstage are taken.
    spares: usize,
}

impl Laid {
    /// Returns the steps for what a view has so far, as far as entries beneath cannot change them. They write nothing on the host.
    /// What is laid already must be [part of](Self::is_part_of) the view.
    pub(super) fn draft(self, view: &View) -> (Self, Script) {
        let left_out = BTreeSet::new();
        let mut layout = Layout::empty(view, &left_out, self);
        for (path, entry) in view.iter() {
            let is_settled = match &entry.kind {
                Kind::Host { .. } => entry.rule != Rule::Ownerless,
                Kind::Overlay { store, .. } => entry.rule == Rule::Cache && store.is_none(),
                Kind::Scratch | Kind::Link(_) | Kind::Terminals => true,
                _ => false,
            };
            let has_ground = view.ground(path).is_none_or(|(top, ground)| {
                ground.kind == Kind::Scratch && layout.laid.entries.has_entry(top)
            });
            if is_settled && has_ground && !layout.laid.entries.has_entry(path) {
                layout.place(path, entry);
                let Entry { kind, rule } = entry.clone();
                layout.laid.entries.insert(path, kind, rule);
            }
        }
        layout.laid.folders = layout.creations.folders;
        let mut script = layout.creations.script;
        script.append(layout.mounts);
        (layout.laid, script)
    }

    /// Whether a view has each of these entries as it was, with nothing new above it.
    pub(super) fn is_part_of(&self, view: &View) -> bool {
        self.entries.iter().all(|(path, entry)| {
            view.governing(path) == Some((path, entry))
                && view.ground(path) == self.entries.ground(path)
        })
    }
}

pub(super) struct Layout<'a> {
    pub(super) creations: Creations,
    pub(super) mounts: Script,
    /// Where the sandbox's root is mounted, if that is an image. Otherwise it is empty, for the new root itself.
    pub(super) top: PathBuf,
    is_layered: bool,
    view: &'a View,
    left_out: &'a BTreeSet<PathBuf>,
    laid: Laid,
}

impl<'a> Layout<'a> {
    fn empty(view: &'a View, left_out: &'a BTreeSet<PathBuf>, mut laid: Laid) -> Self {
        Self {
            creations: Creations {
                script: Script::default(),
                folders: std::mem::take(&mut laid.folders),
            },
            mounts: Script::default(),
            top: PathBuf::new(),
            is_layered: view.has_entry(Path::new("/")),
            view,
            left_out,
            laid,
        }
    }

    /// The native backend has `/proc`, the masks and what is `laid` in the new root already.
    pub(super) fn new(plan: &'a ResolvedView, laid: Option<Laid>) -> Self {
        let has_proc = laid.is_some();
        let mut layout = Self::empty(&plan.view, &plan.left_out, laid.unwrap_or_default());
        let is_layered = layout.is_layered;
        if !has_proc {
            layout.creations = Creations::with_masks();
        } else if is_layered {
            layout.top = "image".into();
        }
        for (path, entry) in plan.view.iter() {
            match &entry.kind {
                _ if layout.laid.entries.has_entry(path) => {}
                Kind::Overlay { source, .. } if path.parent().is_none() => layout.lay_root(source),
                Kind::Proc if has_proc && is_layered => {
                    let target = layout.mount_point(&relative(path));
                    layout.bind(relative(path), target, Mode::Writable);
                }
                Kind::Proc if has_proc => {}
                _ => layout.place(path, entry),
            }
        }
        layout.pin(plan);
        let cover = layout.mount_point(&backstage());
        layout.bind(masking(true), cover, Mode::ReadOnly);
        if is_layered {
            let wanted =
                [("/tmp", 0o1777), ("/var/tmp", 0o1777)].map(|(at, mode)| (Path::new(at), mode));
            for (path, mode) in wanted.into_iter().chain([(&*plan.home, 0o700)]) {
                layout.creations.dir(&addition(path), mode);
            }
        }
        layout
    }

    fn lay_root(&mut self, image: &Path) {
        let [middle, upper, work] = [ADDITIONS, "upper", "work"].map(PathBuf::from);
        for folder in [&middle, &upper, &work, &self.top] {
            self.creations.dir(folder, 0o755);
        }
        self.mounts.push(Step::Overlay {
            lower: image.to_owned(),
            middle: Some(middle),
            upper,
            work,
            target: self.top.clone(),
            volatile: false,
        });
    }

    /// Where to mount on a folder that the new root has. Over an image, that takes a folder of the same name.
    fn mount_point(&mut self, folder: &Path) -> PathBuf {
        if self.is_layered {
            self.creations.dir(&addition(folder), 0o755);
        }
        self.top.join(folder)
    }

    /// Where a path of the view is while the mounts are made.
    fn target(&self, path: &Path) -> PathBuf {
        self.top.join(relative(path))
    }

    fn spare(&mut self) -> PathBuf {
        self.laid.spares += 1;
        backstage().join(self.laid.spares.to_string())
    }

    fn spare_dir(&mut self) -> PathBuf {
        let path = self.spare();
        self.creations.dir(&path, 0o755);
        path
    }

    fn bind(&mut self, source: PathBuf, target: PathBuf, mode: Mode) {
        self.mounts.push(Step::Bind {
            source,
            target,
            mode,
        });
    }

    fn locate(&mut self, path: &Path, entry: &Entry) -> MountPoint {
        let Some((top, ground)) = self.view.ground(path) else {
            return MountPoint::Ours(relative(path), false);
        };
        match (&ground.kind, self.laid.backing.get(top)) {
            _ if top.parent().is_none() => MountPoint::Lent(addition(path)),
            (kind, Some(backing)) => {
                MountPoint::Ours(rebase(path, top, backing), matches!(kind, Kind::Scratch))
            }
            (Kind::Host { source, .. }, _)
                if ground.rule == Rule::KeptHome
                    || ground.rule == Rule::Workspace
                        && source != top
                        && matches!(entry.rule, Rule::Overlay | Rule::Granted(Grant::Socket)) =>
            {
                self.creations.exists(source);
                MountPoint::Lent(rebase(path, top, source))
            }
            _ => MountPoint::Existing,
        }
    }

    fn create(&mut self, point: &MountPoint, dir: bool) {
        match point {
            MountPoint::Ours(path, _) | MountPoint::Lent(path) if dir => {
                self.creations.dir(path, 0o755)
            }
            MountPoint::Ours(path, _) | MountPoint::Lent(path) => self.creations.file(
                path,
                Generated {
                    mode: 0o644,
                    ..Generated::default()
                },
            ),
            MountPoint::Existing => {}
        }
    }

    fn place(&mut self, path: &Path, entry: &Entry) {
        let (point, target) = (self.locate(path, entry), self.target(path));
        // A convenience needs something to stand on. A guard without it must fail the start.
        let optional = matches!(entry.rule, Rule::Own | Rule::Home | Rule::Toolchain);
        if optional
            && matches!(point, MountPoint::Existing)
            && self
                .view
                .covered(path)
                .is_none_or(|covered| covered.symlink_metadata().is_err())
        {
            return;
        }
        // The host's /bin is a link where an image's can be a folder.
        let is_in_image = |path: &Path| {
            let over_image = matches!(&point, MountPoint::Lent(at) if at.starts_with(ADDITIONS));
            let covered = self.view.covered(path).filter(|_| over_image);
            covered.is_some_and(|covered| covered.symlink_metadata().is_ok())
        };
        match (&entry.kind, &point) {
            (Kind::Link(_), _) if entry.rule != Rule::Own && is_in_image(path) => {}
            (Kind::Link(to), MountPoint::Ours(at, _) | MountPoint::Lent(at)) => {
                self.creations.link(at, to)
            }
            (Kind::Link(_), MountPoint::Existing) => {}
            (Kind::File(file), MountPoint::Ours(at, _) | MountPoint::Lent(at)) => {
                self.creations.file(at, file.clone())
            }
            (Kind::File(file), MountPoint::Existing) => {
                let source = self.spare();
                self.creations.file(&source, file.clone());
                self.bind(source, target, Mode::ReadOnly);
            }
            (Kind::Scratch | Kind::Blank, _) => self.place_empty_folder(path, entry, &point),
            (Kind::Mask, _) => {
                self.create(&point, false);
                self.bind(masking(false), target, Mode::ReadOnly);
            }
            (Kind::Host { .. }, _) if entry.rule == Rule::Ownerless => {
                self.create(&point, true);
                self.mounts.push(Step::Attach(target));
            }
            (Kind::Host { source, grant, dir }, _) => {
                self.create(&point, *dir);
                let mode = match grant {
                    Grant::Read | Grant::Socket => Mode::ReadOnly,
                    Grant::Write => Mode::Writable,
                    Grant::Device => Mode::Device,
                };
                self.bind(source.clone(), target, mode);
            }
            (
                Kind::Overlay {
                    source,
                    earlier,
                    store,
                    parts,
                },
                _,
            ) => {
                self.create(&point, true);
                self.place_overlay((source, earlier.as_deref()), store.as_ref(), *parts, target);
            }
            (Kind::Proc, _) => {
                self.create(&point, true);
                self.mounts.push(mount_proc(target));
            }
            (Kind::ProcReadOnly, _) => self.bind(target.clone(), target, Mode::ReadOnly),
            (Kind::Terminals, _) => {
                self.create(&point, true);
                let options = "newinstance,ptmxmode=0666,mode=0620,max=256";
                self.mounts.push(Step::Mount {
                    kind: "devpts",
                    target,
                    flags: libc::MS_NOSUID | libc::MS_NOEXEC,
                    options,
                });
            }
        }
    }

    fn place_empty_folder(&mut self, path: &Path, entry: &Entry, point: &MountPoint) {
        let writable = matches!(entry.kind, Kind::Scratch);
        let backing = match point {
            MountPoint::Ours(at, _) => {
                self.creations.dir(
                    at,
                    if entry.rule == Rule::Own && writable {
                        0o1777
                    } else {
                        0o755
                    },
                );
                at.clone()
            }
            _ => {
                self.create(point, true);
                if writable || self.view.beneath(path).next().is_some() {
                    self.spare_dir()
                } else {
                    masking(true)
                }
            }
        };
        if !matches!(point, MountPoint::Ours(_, in_writable) if *in_writable == writable) {
            self.bind(
                backing.clone(),
                self.target(path),
                if writable {
                    Mode::Writable
                } else {
                    Mode::ReadOnly
                },
            );
        }
        self.laid.backing.insert(path.to_owned(), backing);
    }

    fn place_overlay(
        &mut self,
        (lower, earlier): (&Path, Option<&Path>),
        store: Option<&Store>,
        parts: Option<&[&str]>,
        target: PathBuf,
    ) {
        // The end of any other overlay waits until the store's whole file system is flushed.
        let volatile = store.is_some_and(|store| store.disposable);
        let store = match store {
            Some(store) => {
                self.creations.exists(&store.folder);
                store.folder.clone()
            }
            None => self.spare(),
        };
        let upper = store.join("upper");
        let work = match volatile {
            true => store.join(unique_name()),
            false => store.join("work"),
        };
        self.creations.dir(&upper, 0o755);
        self.creations.dir(&work, 0o700);
        let left_out = Vec::from_iter(self.left_out.iter().map(|path| self.target(path)));
        for path in left_out.iter().filter(|path| path.starts_with(&target)) {
            let path = rebase(path, &target, &upper);
            self.creations.add(&path, Step::Whiteout(path.clone()));
        }
        let overlay = Step::Overlay {
            lower: lower.to_owned(),
            middle: earlier.map(|store| store.join("upper")),
            upper,
            work,
            target: target.clone(),
            volatile,
        };
        let Some(parts) = parts else {
            return self.mounts.push(overlay);
        };
        self.mounts.0.push((When::Try, overlay));
        // The tool needs a folder that it can write, wherever its cache is.
        let empty = Step::Bind {
            source: store.join("upper"),
            target: target.clone(),
            mode: Mode::Writable,
        };
        self.mounts.0.push((When::Else, empty));
        for part in parts.iter().filter(|part| {
            lower
                .join(part)
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir())
        }) {
            let target = target.join(part);
            if !part.is_empty() {
                let folder = Step::Dir(target.clone(), 0o755);
                self.mounts.0.push((When::Else, folder));
            }
            self.mounts.0.push((
                When::Else,
                Step::Bind {
                    source: lower.join(part),
                    target,
                    mode: Mode::ReadOnly,
                },
            ));
        }
    }

    /// The kernel refuses to rename or remove whatever is a mount point anywhere in the namespace.
    /// So a pin is a mount in a second, covered copy of the tree. A mount in the visible one would
    /// make every rename across it fail with `EXDEV`.
    fn pin(&mut self, plan: &ResolvedView) {
        let mut copies: BTreeMap<&Path, PathBuf> = BTreeMap::new();
        // Children first: a pinned folder is covered.
        for (path, dir) in plan.pins.iter().rev() {
            let Some((top, entry)) = self.view.governing(path) else {
                continue;
            };
            let source = match (&entry.kind, self.laid.backing.get(top)) {
                (Kind::Host { source, .. }, _) | (Kind::Scratch, Some(source)) => source.clone(),
                _ => continue,
            };
            let copy = copies.entry(top).or_insert_with(|| {
                let spare = self.spare_dir();
                let copy = self.mount_point(&spare);
                self.bind(source.clone(), copy.clone(), Mode::ReadOnly);
                copy
            });
            self.bind(masking(*dir), rebase(path, top, copy), Mode::ReadOnly);
        }
    }
}
