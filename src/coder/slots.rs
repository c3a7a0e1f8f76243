//! Limits how many look-ups may wait on one deployment, so that no tenant can take all the room.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::TenantId;

pub struct Slots {
    capacity: usize,
    taken: Mutex<HashMap<TenantId, usize>>,
}

/// Dropping it frees the slot.
pub struct Slot<'a>(&'a Slots, TenantId);

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, taken: Mutex::default() }
    }

    /// A tenant gets at most three quarters of what the other tenants have left.
    pub fn take(&self, tenant: TenantId) -> Option<Slot<'_>> {
        let mut taken = self.taken.lock();
        let free = self.capacity - taken.values().sum::<usize>();
        (taken.get(&tenant).copied().unwrap_or_default() < 3 * free).then(|| {
            *taken.entry(tenant).or_default() += 1;
            Slot(self, tenant)
        })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.taken.lock().retain(|tenant, taken| {
            *taken -= usize::from(*tenant == self.1);
            *taken > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_that_takes_all_that_it_can_leaves_room_for_the_next() {
        let slots = Slots::new(256);
        let fill = |tenant| std::iter::from_fn(|| slots.take(Some(tenant))).collect::<Vec<_>>();
        let held = [0, 1, 2].map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [192, 48, 12]);
        drop(held);
        assert_eq!(fill(3).len(), 192);
    }
}
