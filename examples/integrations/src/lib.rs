//! Compiles and runs the recipes of the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/recipes.md")]
mod recipes {}
