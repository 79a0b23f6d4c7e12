//! The source behind [`Join::map`].

use mr_core::{Mapper, Output, Result, Task};

use super::RowEmitter;
use crate::operators::chain::ShuffleSource;
use crate::operators::chain::job::ChainedJob;
use crate::operators::chain::writer::{ChainEmitter, ShuffleWriter};
use crate::operators::join::Join;
use crate::operators::join::typed::{Joiner, Typed};
use crate::task::chained_shuffle::ChainedShuffle;

/// A join, and the mapper of its rows.
pub struct MappedJoin<J, M> {
    pub(super) join: Join<Typed<J>>,
    pub(super) mapper: M,
}

impl<'j, J, M> ShuffleSource<'j> for MappedJoin<J, M>
where
    J: Joiner + 'j,
    M: for<'a> Mapper<In<'a> = (Option<J::Left<'a>>, Option<J::Right<'a>>)> + 'j,
{
    type Pairs = M;

    fn connect_writer(self, writer: impl ShuffleWriter<M> + 'j) -> ChainedJob<'j> {
        let Self { join, mapper } = self;
        ChainedJob::new(join.create_chain_settings(), move |driver, settings, is_last| {
            join.execute_fused(driver, &settings, is_last, MappingEmitter { mapper, writer })
        })
    }
}

#[derive(Clone)]
struct MappingEmitter<M, W> {
    mapper: M,
    writer: W,
}

impl<J, M, W> RowEmitter<J> for MappingEmitter<M, W>
where
    J: Joiner,
    M: for<'a> Mapper<In<'a> = (Option<J::Left<'a>>, Option<J::Right<'a>>)>,
    W: ShuffleWriter<M>,
{
    fn start(&mut self, task: &Task) -> Result {
        let shuffle = ChainedShuffle::find(task, 0)?;
        self.writer.open(&shuffle.budget, &shuffle)?;
        self.mapper.start(task)
    }

    #[inline(always)]
    fn emit_row<'a>(
        &mut self,
        _: &J,
        left: Option<J::Left<'a>>,
        right: Option<J::Right<'a>>,
        output: &mut Output,
    ) -> Result {
        self.mapper.map((left, right), &mut ChainEmitter { writer: &mut self.writer, output })
    }

    fn finish(&mut self, output: &mut Output) -> Result {
        self.mapper.finish(&mut ChainEmitter { writer: &mut self.writer, output })?;
        self.writer.close()
    }
}
