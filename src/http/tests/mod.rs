mod keys;
mod parsers;
