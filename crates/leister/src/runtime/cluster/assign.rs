//! Giving each member an even share of the key groups, with as few as possible to restore.

use crate::codec::key::{GroupSet, KEY_GROUPS};
use std::cmp::Reverse;

/// `held` has the groups on each member's disk, and how recent they are.
pub(super) fn assign(held: &[(GroupSet, u64)]) -> Vec<GroupSet> {
    let (all, members) = (usize::from(KEY_GROUPS), held.len());
    let mut order = Vec::from_iter(0..members);
    order.sort_by_key(|&at| (Reverse(held[at].1), Reverse(held[at].0.count())));
    let mut room = vec![all / members; members];
    order.iter().take(all % members).for_each(|&at| room[at] += 1);

    // A group that few can keep is placed first. So a member that comes back gets its old ones.
    let holders = |group: u16| order.iter().copied().filter(move |&at| held[at].0.contains(group));
    let mut groups = Vec::from_iter(0..KEY_GROUPS);
    groups.sort_by_key(|&group| holders(group).count());
    let mut shares = vec![GroupSet::NONE; members];
    let mut place = |group: u16, mut among: &mut dyn Iterator<Item = usize>| {
        let Some(at) = (&mut among).find(|&at| room[at] > 0) else { return false };
        room[at] -= 1;
        shares[at].insert(group);
        true
    };
    groups.retain(|&group| !place(group, &mut holders(group)));
    groups.sort_unstable();
    groups.retain(|&group| !place(group, &mut (0..members)));
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares, and how many groups have to be restored.
    fn regroup(held: &[(GroupSet, u64)]) -> (Vec<GroupSet>, u32) {
        let shares = assign(held);
        let counts = Vec::from_iter(shares.iter().map(|share| share.count()));
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1);
        assert_eq!(counts.iter().sum::<u32>(), 256);
        assert_eq!(shares.iter().fold(GroupSet::NONE, |all, &it| all | it), GroupSet::ALL);
        let moved = shares.iter().zip(held).map(|(&share, it)| (share & !it.0).count()).sum();
        (shares, moved)
    }

    fn current(shares: &[GroupSet]) -> Vec<(GroupSet, u64)> {
        shares.iter().map(|&share| (share, 9)).collect()
    }

    #[test]
    fn only_the_groups_of_a_member_that_joins_or_leaves_move() {
        let (mut shares, mut rng) = (vec![GroupSet::ALL], fastrand::Rng::with_seed(1));
        for _ in 0..300 {
            let mut held = current(&shares);
            assert_eq!(regroup(&held), (shares.clone(), 0));
            let needed = match shares.len() == 1 || rng.u8(..5) < 3 {
                true => {
                    held.push((GroupSet::NONE, 0));
                    256 / held.len() as u32
                }
                false => held.remove(rng.usize(..held.len())).0.count(),
            };
            let moved;
            (shares, moved) = regroup(&held);
            assert_eq!(moved, needed);
        }
    }

    #[test]
    fn a_member_that_comes_back_gets_the_groups_on_its_disk() {
        let (three, _) = regroup(&[(GroupSet::NONE, 0); 3]);
        let (two, _) = regroup(&current(&three[..2]));
        let (again, moved) = regroup(&[(two[0], 9), (two[1], 9), (three[2], 5)]);
        assert_eq!((again[2], moved), (three[2], 0));
    }
}
