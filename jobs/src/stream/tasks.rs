//! The mapper and the reducer that pipe records through programs.

use mr_runner::{
    Buffer, Counters, Emit, Mapper, MemorySorter, Output, Reducer, Result, Task, Values,
};

use super::StreamContext;
use super::child::PipedChild;
use super::launcher::Launcher;
use crate::strip_bom;

/// Above this size of the combiner's input buffer, sorting slows down and combining gains little.
const MAX_COMBINER_MEMORY: usize = 96 << 20;

/// Per-task state, which is `None` in each clone.
struct TaskLocal<T>(Option<T>);

impl<T> Clone for TaskLocal<T> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

/// Runs the mapper once for each file, so that the environment can name it.
#[derive(Clone)]
pub struct PipeMapper<'j> {
    /// The running program, and the index of the file that it reads.
    child: TaskLocal<(PipedChild, usize)>,
    sink: MapperSink<'j>,
}

/// Passes the mapper's output lines to the combiner, the shuffle or the output.
#[derive(Clone)]
struct MapperSink<'j> {
    context: &'j StreamContext<'j>,
    launcher: Launcher<'j>,
    /// The combiner's buffered input, and its command.
    combiner: TaskLocal<(MemorySorter, &'j str)>,
}

impl<'j> PipeMapper<'j> {
    pub fn new(context: &'j StreamContext) -> Self {
        let sink = MapperSink {
            context,
            launcher: Launcher::new(context, true),
            combiner: TaskLocal(None),
        };
        Self { child: TaskLocal(None), sink }
    }

    fn finish_file(&mut self, out: &mut impl Emit<Self>) -> Result {
        if let Some((child, _)) = self.child.0.take() {
            add_counters(
                child.finish(|line: &[u8]| self.sink.write_line(line, out))?,
                out.output(),
            );
        }
        Ok(())
    }
}

impl Mapper for PipeMapper<'_> {
    type In<'a> = &'a [u8];
    type Key<'a> = &'a [u8];
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        if let Some(command) = &self.sink.context.job.combiner {
            let sorter = MemorySorter::new(MAX_COMBINER_MEMORY.min(task.memory / 2))?;
            self.sink.combiner.0 = Some((sorter, command));
        }
        self.sink.launcher.start_task(task)
    }

    fn map(&mut self, line: &[u8], out: &mut impl Emit<Self>) -> Result {
        let file = out.position().file;
        let child = match &mut self.child.0 {
            Some((child, current_file)) if *current_file == file => child,
            _ => {
                self.finish_file(out)?;
                let MapperSink { context, launcher, .. } = &self.sink;
                let child =
                    launcher.spawn_program("mapper", &context.job.mapper, Some(out.position()))?;
                &mut self.child.0.insert((child, file)).0
            }
        };
        let context = self.sink.context;
        let on_line = |line: &[u8]| self.sink.write_line(line, out);
        match &context.record_terminator {
            None => child.send([strip_bom(line)], on_line),
            Some(terminator) => child.send_verbatim(line, terminator.as_bytes(), on_line),
        }
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.finish_file(out)?;
        self.sink.combine(out)?;
        self.sink.launcher.finish_task()
    }
}

impl<'j> MapperSink<'j> {
    #[inline]
    fn write_line(&mut self, line: &[u8], out: &mut impl Emit<PipeMapper<'j>>) -> Result {
        let key_splitter = self.context.key_splitter;
        match &mut self.combiner.0 {
            None if self.context.reducer_count == 0 => out.output().write(line),
            None => {
                let (key, rest) = key_splitter.split(line);
                out.emit(key, rest)
            }
            Some((sorter, _)) => {
                let (key, value) = key_splitter.split_key_value(line);
                if sorter.try_push(key, value)? {
                    Ok(())
                } else {
                    self.combine_and_retry(line, out)
                }
            }
        }
    }

    #[cold]
    fn combine_and_retry(&mut self, line: &[u8], out: &mut impl Emit<PipeMapper<'j>>) -> Result {
        self.combine(out)?;
        self.write_line(line, out)
    }

    /// Pipes the buffered pairs through the combiner in key order, and emits its output.
    fn combine(&mut self, out: &mut impl Emit<PipeMapper<'j>>) -> Result {
        let Some((sorter, command)) = self.combiner.0.as_mut().filter(|it| !it.0.is_empty()) else {
            return Ok(());
        };
        let key_splitter = self.context.key_splitter;
        let mut emit = |line: &[u8]| {
            let (key, rest) = key_splitter.split(line);
            out.emit(key, rest)
        };
        let mut child = self.launcher.spawn_program("combiner", command, None)?;
        sorter.drain(|key, value| child.send([key, key_splitter.separator, value], &mut emit))?;
        add_counters(child.finish(emit)?, out.output());
        Ok(())
    }
}

/// Runs the reducer once for each task that has input. Without one, writes the mappers' lines.
#[derive(Clone)]
pub struct PipeReducer<'j> {
    context: &'j StreamContext<'j>,
    launcher: Launcher<'j>,
    child: TaskLocal<PipedChild>,
    line: Buffer,
}

impl<'j> PipeReducer<'j> {
    pub fn new(context: &'j StreamContext) -> Self {
        let launcher = Launcher::new(context, false);
        Self { context, launcher, child: TaskLocal(None), line: Buffer::default() }
    }
}

impl Reducer for PipeReducer<'_> {
    type Key<'a> = &'a [u8];
    /// The rest of the line, from the key's separator on.
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.launcher.start_task(task)
    }

    fn reduce(&mut self, key: &[u8], mut suffixes: Values<Self>, out: &mut Output) -> Result {
        if let (None, Some(command)) = (&self.child.0, &self.context.job.reducer) {
            self.child.0 = Some(self.launcher.spawn_program("reducer", command, None)?);
        }
        let (map_separator, separator) =
            (self.context.key_splitter.separator, self.context.job.reducer_separator.as_bytes());
        while let Some(rest) = Values::next(&mut suffixes) {
            match &mut self.child.0 {
                Some(child) => {
                    let value = rest.get(map_separator.len()..).unwrap_or_default();
                    child.send([key, separator, value], |line: &[u8]| out.write(line))?;
                }
                None => {
                    self.line.clear();
                    self.line.append(key);
                    self.line.append(rest);
                    out.write(&*self.line)?;
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        if let Some(child) = self.child.0.take() {
            add_counters(child.finish(|line: &[u8]| out.write(line))?, out);
        }
        self.launcher.finish_task()
    }
}

fn add_counters(counters: Counters, out: &mut Output) {
    counters.iter().for_each(|(name, amount)| out.count(name, amount));
}
