//! Streams a view's rows, so that a stream that is paused or abandoned delays no writer.

use std::sync::Arc;

use super::View;
use crate::format::Snapshot;
use crate::scan::{Step, Window};
use crate::{Batches, Result, bail};

/// Each window verifies an index against its whole column, which is too slow for more windows.
const MAX_WINDOWS_WITH_INDEXES: usize = 4;

impl View {
    /// Streams the rows of one commit in bounded memory.
    ///
    /// Where the file has no snapshots, as through h5py or on a network file system, the stream
    /// fails if rows are changed or removed meanwhile.
    pub fn batches(&self) -> Result<Batches> {
        let table = self.table().clone();
        let batches = self.start_stream().map_err(|error| table.add_error_context(error))?;
        let schema = batches.schema();
        Ok(Batches::new(
            schema,
            batches.map(move |batch| batch.map_err(|error| table.add_error_context(error))),
        ))
    }

    fn start_stream(&self) -> Result<Batches> {
        let reader = self.table().file().flush_to_store()?.read_snapshot()?;
        let snapshot = self.table().open_snapshot(&reader)?;
        let (query, columns) =
            (self.build_query(&snapshot)?, self.resolve_column_names(&snapshot)?);
        if !reader.is_snapshot()
            && let Some(windows) = query.list_windows(&columns)?
        {
            return self.bind_to(&snapshot).stream_windows(&snapshot, columns, windows);
        }
        let batches = query.batches(&columns)?;
        let schema = batches.schema();
        // Without a snapshot this is a sort, which has read all of its input by now.
        let mut active = Some((batches, reader.is_snapshot().then_some(reader)));
        let next = move || {
            let batch = active.as_mut()?.0.next();
            active.take_if(|_| !matches!(batch, Some(Ok(_))));
            batch
        };
        Ok(Batches::new(schema, std::iter::from_fn(next)))
    }

    /// Reads each window from the latest commit, and holds no lock in between.
    fn stream_windows(
        self,
        snapshot: &Arc<Snapshot>,
        columns: Vec<String>,
        windows: Vec<Window>,
    ) -> Result<Batches> {
        let (schema, edits) = (snapshot.schema(&columns)?, snapshot.state.edit_token);
        let view =
            self.use_indexes(self.query.use_indexes && windows.len() <= MAX_WINDOWS_WITH_INDEXES);
        let expected_schema = schema.clone();
        let read_window = move |window: Window| {
            view.table().read(|snapshot| {
                let query = match &window {
                    Window::Range(range) => view.build_query(snapshot)?.with_range(range.clone()),
                    Window::List(rows) => {
                        view.with_steps(vec![Step::Stored(rows.clone())]).build_query(snapshot)?
                    }
                };
                let batches = query.collect(&columns)?;
                if snapshot.state.edit_token != edits
                    || batches[0].schema().fields() != expected_schema.fields()
                {
                    bail!(Changed, "the table changed while it was being read");
                }
                Ok(batches)
            })
        };
        let batches = windows.into_iter().flat_map(move |window| match read_window(window) {
            Ok(batches) => batches.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(Batches::new(schema, batches))
    }
}
