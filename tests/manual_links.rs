//! Checks the links of the manual, and the pages that the source names.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages: Vec<_> = files(&root()).into_iter().filter(|file| is_page(file)).collect();
    assert!(pages.len() > 15, "only {} pages were found", pages.len());
    let dead: Vec<_> = pages.iter().flat_map(|page| dead_links(page)).collect();
    assert!(dead.is_empty(), "dead links:\n{}", dead.join("\n"));
}

#[test]
fn every_page_that_the_source_names_exists() {
    let (root, mut named, mut dead) = (root(), 0, Vec::new());
    for file in files(&root).into_iter().filter(|file| !is_page(file)) {
        // Fixtures need not be text.
        let Ok(text) = fs::read_to_string(&file) else { continue };
        for page in named_pages(&text) {
            named += 1;
            if !exists(&root.join("README.md"), page) {
                dead.push(format!("{}: {page}", file.display()));
            }
        }
    }
    assert!(named > 10, "only {named} names of pages were found");
    assert!(dead.is_empty(), "missing pages:\n{}", dead.join("\n"));
}

/// A page that `src/lib.rs` leaves out would have its programs compiled by nothing.
#[test]
fn every_page_with_a_program_is_a_doc_test() {
    let facade = fs::read_to_string(root().join("src/lib.rs")).unwrap();
    let listed = facade.split_once("pages!(").unwrap().1.split_once(')').unwrap().0;
    let listed: HashSet<_> = listed.split(',').map(str::trim).collect();
    for page in files(&root().join("docs")).into_iter().filter(|file| is_page(file)) {
        let has_program = fs::read_to_string(&page).unwrap().contains("```rust");
        let name = page.file_stem().unwrap().to_str().unwrap();
        assert!(!has_program || listed.contains(name), "src/lib.rs lacks the page {name}");
    }
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.md");
    let text = "# A `member's` log\n# Twice\n# Twice\n```sh\n# comment\n```\n\
        [a](#a-members-log) [b](page.md#twice-1) [c](https://example.com) `[d](code.md)`\n\
        [e](gone.md) [f](page.md#gone) [g](#comment) ![h](gone.svg)";
    fs::write(&page, text).unwrap();
    let expected = ["gone.md", "page.md#gone", "#comment", "gone.svg"];
    assert_eq!(dead_links(&page), expected.map(|link| format!("{}: {link}", page.display())));
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn is_page(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "md")
}

/// The files in and below `folder`, without those that git, a build or a fuzzer has made.
fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let kind = entry.file_type().unwrap();
        let generated = [".git", "target", "corpus", "artifacts"].map(Into::into);
        if kind.is_file() {
            found.push(entry.path());
        } else if kind.is_dir() && !generated.contains(&entry.file_name()) {
            found.extend(files(&entry.path()));
        }
    }
    found
}

/// Each path of a page under `docs/` in `text`, with its anchor if it has one.
fn named_pages(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"/-_.#".contains(c))
        .map(|word| word.trim_start_matches(['.', '/']).trim_end_matches('.'))
        .filter(|word| word.starts_with("docs/") && word.contains(".md"))
}

fn dead_links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    Parser::new_ext(&text, Options::ENABLE_TABLES)
        .filter_map(|event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url)
            }
            _ => None,
        })
        .filter(|link| !link.contains("://") && !exists(page, link))
        .map(|link| format!("{}: {link}", page.display()))
        .collect()
}

fn exists(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let file = if path.is_empty() { page.to_owned() } else { page.with_file_name(path) };
    if anchor.is_empty() {
        return file.exists();
    }
    fs::read_to_string(file).is_ok_and(|text| anchors(&text).contains(anchor))
}

/// The anchors that GitHub gives to the headings of a page.
fn anchors(text: &str) -> HashSet<String> {
    let (mut anchors, mut counts, mut heading) = (HashSet::new(), HashMap::new(), String::new());
    for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading.push_str(&words),
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
                let earlier = counts.entry(anchor.clone()).or_insert(0);
                anchors.insert(if *earlier == 0 { anchor } else { format!("{anchor}-{earlier}") });
                *earlier += 1;
            }
            _ => {}
        }
    }
    anchors
}
