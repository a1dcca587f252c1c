//! One call of `get` or `get_many`, from the ids that it wants to the rows that it has.
//!
//! The engine's [`Batch`] does all the waiting, and knows none of the caller's types. So the futures
//! here hold only the caller's own values and plain types, and are `Send` whenever those are.

use std::{collections::HashMap, fmt::Display, hash::Hash, pin::pin};

use futures_util::{
    FutureExt,
    future::{Either, select},
};
use tokio::task::consume_budget;

use super::{Values, rows::Held};
use crate::{
    engine::{Batch, Ending, Hit, Load, Miss, Outcome, Pass, Role},
    error::Overloaded,
    keyed::{CacheValue, comparer, outcome_of},
    observe::{Reason, Shed},
};

pub(super) struct Getting<'a, K, V, E, L> {
    values: &'a Values<K, V, E>,
    loader: L,
    /// The ids that the local tier did not answer. Each has a pass of the same number.
    open: Vec<K>,
    passes: Vec<Pass>,
    found: HashMap<K, V>,
}

impl<'a, K, V, E, L, F, R> Getting<'a, K, V, E, L>
where
    K: Display + Eq + Hash + Clone,
    V: CacheValue,
    E: From<Overloaded>,
    L: FnMut(Vec<K>) -> F,
    F: Future<Output = Result<R, E>>,
    R: IntoIterator<Item = (K, V)>,
{
    pub fn new(values: &'a Values<K, V, E>, loader: L) -> Self {
        Self {
            values,
            loader,
            open: Vec::new(),
            passes: Vec::new(),
            found: HashMap::new(),
        }
    }

    pub async fn one(mut self, id: K, held: Held) -> Result<Option<V>, E> {
        self.add(id, held);
        self.finish(true).await?;
        Ok(self.found.into_values().next())
    }

    pub async fn all(mut self, ids: Vec<K>) -> Result<HashMap<K, V>, E> {
        self.found.reserve(ids.len());
        for id in ids {
            match self.values.rows.begin(&id) {
                Ok(row) => self.found.extend(row.map(|row| (id, row))),
                Err(held) => self.add(id, held),
            }
            consume_budget().await;
        }
        self.finish(false).await?;
        Ok(self.found)
    }

    fn add(&mut self, id: K, held: Held) {
        let rows = &*self.values.rows;
        let (number, lookup) = (self.open.len(), rows.lookup(&id, Role::Read));
        self.passes.push(Pass {
            number,
            lookup,
            held,
        });
        self.open.push(id);
    }

    async fn finish(&mut self, is_lone: bool) -> Result<(), E> {
        let (rows, passes) = (&*self.values.rows, std::mem::take(&mut self.passes));
        if !rows.cache.engine.is_enabled() {
            return self.pass().await;
        }
        let mut batch = Batch::new(passes, rows.batch_size, is_lone, comparer::<Option<V>>);
        while let Some(round) = batch.next().boxed().await {
            for (pass, answer) in round.answers {
                self.answer(&pass, answer)?;
            }
            if let Some(load) = round.load {
                self.load(load).await?;
            }
        }
        Ok(())
    }

    /// Answers a pass from an entry, which may hold another caller's error.
    fn answer(&mut self, pass: &Pass, answer: Result<Hit, Shed>) -> Result<(), E> {
        let Values { rows, errors, .. } = self.values;
        if let Ok(hit) = &answer {
            if let Some(row) = rows.serve(hit) {
                self.keep(pass, row);
                return Ok(());
            }
            if let Some(error) = (errors.as_ref()).and_then(|it| (it.serve)(hit, rows.pipeline())) {
                return Err(error);
            }
        }
        (rows.pipeline()).shed(answer.err().unwrap_or(Shed::Failing), &pass.lookup, None);
        Err(Overloaded.into())
    }

    fn keep(&mut self, pass: &Pass, row: Option<V>) {
        if let Some(row) = row {
            self.found.insert(self.open[pass.number].clone(), row);
        }
    }

    /// Calls the loader, and completes the tickets.
    async fn load(&mut self, load: Load) -> Result<(), E> {
        let ids = Vec::from_iter(load.numbers().map(|it| self.open[it].clone()));
        let loaded = {
            let loader = &mut self.loader;
            let loading = load.scope(async { Ok(HashMap::<K, V>::from_iter(loader(ids).await?)) });
            match select(pin!(loading), load.unwanted()).await {
                Either::Left((loaded, _)) => Some(loaded),
                Either::Right(_) => None,
            }
        };
        let Some(mut loaded): Option<Result<_, E>> = loaded else {
            return (load.stop().into_iter())
                .try_for_each(|(pass, stale)| self.answer(&pass, stale));
        };
        let Values { rows, errors, .. } = self.values;
        let mut own = HashMap::new();
        let completed = load.complete(loaded.is_err(), |number, directive, ticket| {
            let id = &self.open[number];
            match (&mut loaded, Ending::of_error(&directive), errors) {
                (Ok(loaded), ..) => {
                    let mut row = loaded.remove(id);
                    let tags = row.as_ref().and_then(|row| self.values.tags_of(id, row));
                    let directive = directive.tags(tags.unwrap_or_default());
                    let outcome = outcome_of(&mut row, directive, ticket, true);
                    own.extend(row.map(|row| (number, row)));
                    outcome
                }
                (Err(error), Ending::Failure, Some(errors)) => (errors.outcome)(error, ticket),
                (Err(_), ending, _) => Outcome::Unshared(ending),
            }
        });
        let mut needs_the_load = false;
        for (pass, result) in completed.await {
            match result {
                Ok(hit) => self.answer(&pass, Ok(hit))?,
                Err(miss) => {
                    rows.pipeline().forwarded(miss, Some(&pass.lookup), None);
                    self.keep(&pass, own.remove(&pass.number));
                    needs_the_load = true;
                }
            }
        }
        loaded.err().filter(|_| needs_the_load).map_or(Ok(()), Err)
    }

    /// Loads while the cache is turned off.
    async fn pass(&mut self) -> Result<(), E> {
        let rows = &*self.values.rows;
        for at in (0..self.open.len()).step_by(rows.batch_size) {
            let ids = Vec::from_iter(self.open[at..].iter().take(rows.batch_size).cloned());
            for _ in &ids {
                rows.pipeline()
                    .forwarded(Miss::Passed(Reason::Disabled), None, None);
            }
            let (loader, asked) = (&mut self.loader, ids.clone());
            let loading = async { Ok::<_, E>(HashMap::<K, V>::from_iter(loader(asked).await?)) };
            let mut loaded = rows.cache.engine.pass(loading).await?;
            self.found
                .extend(ids.iter().filter_map(|id| loaded.remove_entry(id)));
        }
        Ok(())
    }
}
