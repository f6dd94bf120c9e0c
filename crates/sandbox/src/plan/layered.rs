//! An image as the whole root, beneath a writable layer.

use super::{
    Plan,
    view::{Kind, Rule},
};
use crate::{During, Error, Host, Layered, Policy, Result, Rootfs, files::resolve};
use std::path::{Path, PathBuf};

const SPARE_HOME: &str = "/home/sandbox";

impl Plan {
    pub(super) fn add_layered(
        &mut self,
        rootfs: &Rootfs,
        layered: &Layered,
        host: &Host,
    ) -> Result<()> {
        let named = host.current_dir().join(&rootfs.path);
        let source = named
            .canonicalize()
            .during(format_args!("open the image {}", named.display()))?;
        // The state folder stays masked, whatever is granted.
        let is_masked = host
            .state_dir()
            .is_some_and(|state| source.starts_with(resolve(&state).path));
        let is_open = self.is_untrusted(&source) && !is_masked;
        if is_open || self.writable.iter().any(|it| it.starts_with(&source)) {
            return Err(Error::refused(format!(
                "the image {} overlaps a folder that the sandbox can write; keep it outside the workspace and every setting `write`",
                source.display()
            )));
        }
        let layer = Kind::Overlay {
            source,
            earlier: None,
            store: None,
            parts: None,
        };
        self.view.insert("/", layer, Rule::Image);
        self.rootfs_digest.clone_from(&rootfs.digest);
        for (name, value) in &layered.env {
            self.set_env(name, value);
        }
        Ok(())
    }

    /// Whether a path is in the writable layer, with no mount over it and no file of the image beneath.
    pub(super) fn is_free_in_layer(&self, path: &Path) -> bool {
        let in_image = self.view.source(path);
        self.view
            .governing(path)
            .is_some_and(|(top, _)| top.parent().is_none())
            && in_image.is_some_and(|file| file.symlink_metadata().is_err())
    }

    /// Logins and settings are written to the home, so an image must not put it in a folder of the host.
    pub(super) fn home_in_layer(&self, policy: &Policy, host: &Host) -> Option<PathBuf> {
        let home = &policy.layered()?.home;
        let is_shown =
            |path: &PathBuf| home.starts_with(resolve(&host.current_dir().join(path)).path);
        let is_taken = self.is_untrusted(home)
            || policy.read.iter().any(is_shown)
            || ["/dev", "/proc", "/sys", "/etc", super::OWN_FOLDER]
                .iter()
                .any(|own| home.starts_with(own));
        Some(if is_taken {
            SPARE_HOME.into()
        } else {
            home.clone()
        })
    }
}
