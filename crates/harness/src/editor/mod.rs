//! Standing between an editor and its agent.

mod choice;
mod launcher;
mod project;
mod record;

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::json;
use stockade_acp::Canceller;
use stockade_acp_proxy::Proxy;

pub use self::choice::EditorAgent;
use self::launcher::Sandboxes;
use self::record::Record;
use crate::error::{Context, Result};
use crate::event::{Event, Step};
use crate::harness::Harness;
use crate::lock::lock;
use crate::report_file::ReportFile;

impl Harness {
    /// Speaks ACP to an editor until it hangs up or the run is cancelled. Each of its workspaces gets the agent in a sandbox, and
    /// a sweep afterwards.
    ///
    /// `false` means that no agent could start, or that a sweep failed. The observer has heard why.
    pub fn serve_editor(
        &self,
        agent: EditorAgent,
        from_editor: impl Read + Send + 'static,
        to_editor: impl Write + Send + 'static,
    ) -> Result<bool> {
        self.run(|scope| {
            let report_file = ReportFile::create(self.config.options()?.report.as_deref(), scope)?;
            let record = Arc::<Mutex<Record>>::default();
            let sandboxes = Sandboxes::new(agent, &self.config, scope, record.clone())?;
            let (starts, canceller) = (sandboxes.starts.clone(), Canceller::new());
            let proxy = Proxy::new(sandboxes).canceller(&canceller);
            let hang_up = Arc::new(move || canceller.cancel());
            scope.cancel.stops(&hang_up);
            scope.emit(Event::Step(Step::Running));
            let served = proxy.serve(from_editor, to_editor);

            let record = lock(&record);
            report_file.write(json!(*record), scope)?;
            served.context("the connection to the editor broke")?;
            Ok(!record.broke && !starts.failed())
        })
    }
}
