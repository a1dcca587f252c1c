//! The manual's links work both in the repository and in rustdoc.
//!
//! A page of `docs/` links to another by reference, as `[text][page#heading]`. The label is defined
//! at the foot of that page, and for rustdoc in `src/manual/links.md`. If either is missing, these
//! tests print the lines to put there.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// The page that rustdoc shows at the crate's root.
const FRONT_PAGE: &str = "getting-started";

fn files(dir: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    found
}

/// A Markdown file without its code blocks.
fn prose(path: impl AsRef<Path>) -> String {
    let text = fs::read_to_string(path).unwrap();
    text.split("```").step_by(2).collect()
}

/// Each piece of `text` that follows `start`, up to `end`.
fn between<'a>(text: &'a str, start: &'a str, end: char) -> impl Iterator<Item = &'a str> {
    (text.split(start).skip(1)).filter_map(move |rest| rest.split(end).next())
}

fn labels(page: &Path) -> BTreeSet<String> {
    let outside_code: String = prose(page).split('`').step_by(2).collect();
    (between(&outside_code, "][", ']').map(Into::into)).collect()
}

fn split_anchor(link: &str) -> (&str, &str) {
    link.split_at(link.find('#').unwrap_or(link.len()))
}

/// The anchor that both GitHub and rustdoc give a heading.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
    format!("#{}", words.replace(|c| !kept(c), "").replace(' ', "-"))
}

fn assert_exists(file: impl AsRef<Path>, anchor: &str, linked_from: impl AsRef<Path>) {
    let (file, from) = (file.as_ref(), linked_from.as_ref());
    let has_heading = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
    assert!(
        file.exists() && (anchor.is_empty() || prose(file).lines().any(has_heading)),
        "{from:?} links to {file:?}{anchor}, which does not exist"
    );
}

fn assert_defines(file: &Path, expected: &BTreeSet<String>) {
    let text = prose(file);
    let is_definition = |line: &&str| line.starts_with('[') && line.contains("]: ");
    let defined: BTreeSet<String> = text.lines().filter(is_definition).map(Into::into).collect();
    let lines = Vec::from_iter(expected.iter().cloned()).join("\n");
    assert!(defined == *expected, "{file:?} must define:\n{lines}");
}

#[test]
fn each_link_between_pages_is_defined_for_the_repository_and_for_rustdoc() {
    let mut for_rustdoc = BTreeSet::new();
    for page in files("docs", "md") {
        let mut for_repository = BTreeSet::new();
        for label in labels(&page) {
            let (name, anchor) = split_anchor(&label);
            assert_exists(format!("docs/{name}.md"), anchor, &page);
            for_repository.insert(format!("[{label}]: {name}.md{anchor}"));
            let module = match name {
                FRONT_PAGE => "crate".into(),
                _ => format!("crate::manual::{}", name.replace('-', "_")),
            };
            for_rustdoc.insert(format!("[{label}]: {module}{anchor}"));
        }
        assert_defines(&page, &for_repository);
    }
    assert_defines("src/manual/links.md".as_ref(), &for_rustdoc);
}

#[test]
fn an_inline_link_of_the_manual_stays_on_its_page() {
    for page in files("docs", "md") {
        for link in between(&prose(&page), "](", ')') {
            match split_anchor(link) {
                ("", anchor) => assert_exists(&page, anchor, &page),
                (image, "") if image.ends_with(".svg") => {
                    assert_exists(Path::new("docs").join(image), "", &page);
                }
                _ => assert!(
                    link.starts_with("https://"),
                    "{page:?}: rustdoc cannot follow ({link}); write [text][page#heading]"
                ),
            }
        }
    }
}

#[test]
fn the_links_of_the_readme_lead_somewhere() {
    for link in between(&prose("README.md"), "](", ')') {
        match split_anchor(link) {
            _ if link.starts_with("https://") => {}
            ("", anchor) => assert_exists("README.md", anchor, "README.md"),
            (file, anchor) => assert_exists(file, anchor, "README.md"),
        }
    }
}

/// Rustdoc checks the module of such a link, but not its anchor.
#[test]
fn the_links_from_the_api_to_the_manual_lead_somewhere() {
    for source in files("src", "rs") {
        let text = fs::read_to_string(&source).unwrap();
        for link in between(&text, "](crate::manual::", ')') {
            let (module, anchor) = split_anchor(link);
            let page = format!("docs/{}.md", module.replace('_', "-"));
            assert_exists(page, anchor, &source);
        }
    }
}

#[test]
fn each_page_is_in_rustdoc_and_in_the_readme() {
    let rustdoc = [
        include_str!("../src/lib.rs"),
        include_str!("../src/manual.rs"),
    ]
    .concat();
    for page in files("docs", "md") {
        let path = format!("docs/{}", page.file_name().unwrap().display());
        assert!(rustdoc.contains(&path), "src/manual.rs lacks {path}");
        assert!(
            prose("README.md").contains(&path),
            "the README lacks {path}"
        );
    }
}
