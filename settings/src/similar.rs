//! Guessing what a mistyped name was meant to be.

const MOST_GUESSES: usize = 3;

/// Up to three of the `known` names of which `name` could be a typo, the closest first.
pub fn similar_names<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let (name, reach) = (name.to_lowercase(), name.len().div_ceil(4));
    let distance = |known: &str| strsim::osa_distance(&name, &known.to_lowercase());
    let comparable = known.filter(|known| known.len().abs_diff(name.len()) <= reach);
    let mut near: Vec<_> = comparable.map(|known| (distance(known), known)).collect();
    near.retain(|(distance, _)| *distance <= reach);
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(MOST_GUESSES).map(|(_, known)| known).collect()
}

/// Whether `name` is `key` but for case, separators and a typo or two. It is stricter than
/// [`similar_names`], because its answer refuses a setting. A key with a short last word, such as
/// `zookeeper.acl`, allows only one typo.
pub fn is_misspelling(name: &str, key: &str) -> bool {
    let letters = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let reach = if key.rsplit('.').next().is_some_and(|word| word.len() > 4) { 2 } else { 1 };
    let (name, key) = (letters(name), letters(key));
    name.len().abs_diff(key.len()) <= reach && strsim::osa_distance(&name, &key) <= reach
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_and_case_are_forgiven_and_other_names_are_not() {
        let guess =
            |name| similar_names(name, ["views", "clicks2", "clicks", "Orders"].into_iter());
        assert_eq!(guess("clikcs"), ["clicks", "clicks2"]);
        assert_eq!(guess("ORDERS"), ["Orders"]);
        assert_eq!(guess("payments"), [""; 0]);
    }
}
