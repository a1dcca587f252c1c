//! The function that [`Values::tags`](super::Values::tags) was given.

use std::any::Any;

/// Not a `dyn Fn(&K, &V)`, which would make the compiler demand that a borrowed id outlives the
/// `Values` it is used with.
pub(super) struct Tagger<K, V> {
    function: Box<dyn Any + Send + Sync>,
    call: fn(&dyn Any, &K, &V) -> Vec<String>,
}

impl<K, V> Tagger<K, V> {
    pub fn new<F, T>(function: F) -> Self
    where
        F: Fn(&K, &V) -> T + Send + Sync + 'static,
        T: IntoIterator<Item: Into<String>>,
    {
        Self {
            function: Box::new(function),
            call: |function, id, row| {
                let tags = function.downcast_ref::<F>().map(|it| it(id, row));
                tags.into_iter().flatten().map(Into::into).collect()
            },
        }
    }

    pub fn tags(&self, id: &K, row: &V) -> Vec<String> {
        (self.call)(&*self.function, id, row)
    }
}
