//! Finds the few tenant entries that may select a namespace, without trying every entry.

use std::collections::{BTreeSet, HashMap};

use crate::model::Labels;

/// Holds the positions of the entries in the configuration's list.
#[derive(Clone, Debug, Default)]
pub struct TenantIndex {
    /// By the text before the first `*` of each pattern.
    by_prefix: HashMap<String, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
    /// The entries that name no namespaces, by the key and the value of one label that they require.
    by_label: HashMap<String, HashMap<String, Vec<usize>>>,
}

impl TenantIndex {
    pub fn add_pattern(&mut self, position: usize, pattern: &str) {
        let prefix = pattern.split('*').next().unwrap_or_default();
        self.prefix_lengths.insert(prefix.len());
        self.by_prefix.entry(prefix.to_owned()).or_default().push(position);
    }

    pub fn add_label(&mut self, position: usize, key: &str, value: &str) {
        self.by_label.entry(key.to_owned()).or_default().entry(value.to_owned()).or_default().push(position);
    }

    pub fn has_labels(&self) -> bool {
        !self.by_label.is_empty()
    }

    /// In the configuration's order.
    pub fn candidates(&self, namespace: &str, labels: &Labels) -> Vec<usize> {
        let by_prefix =
            self.prefix_lengths.iter().filter_map(|length| self.by_prefix.get(namespace.get(..*length)?));
        let by_label = labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        let mut positions: Vec<usize> = by_prefix.chain(by_label).flatten().copied().collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}
