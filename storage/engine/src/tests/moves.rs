//! Rows that move to another segment while others write, and the differences between snapshots.

use super::*;

impl Fixture {
    fn move_away(&self, view: View, ids: std::ops::Range<i64>) {
        self.tasks.run(self.writer(view).move_away(STORAGE, &ids.collect::<Vec<_>>())).unwrap();
    }

    fn changed(&self, view: View, except: View) -> Vec<Row> {
        self.tasks.run(async {
            let mut all = Vec::new();
            for group in self.engine.changed_rows(STORAGE, view.snapshot, except.snapshot).await.unwrap() {
                all.extend(read_group(&*group, &self.attributes).await.unwrap());
            }
            all.into_iter().map(|(_, row)| row).collect()
        })
    }
}

#[test]
fn a_move_holds_no_writer_up_and_outlasts_their_rollbacks() {
    for (commits, checkpoints) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut fixture = Fixture::keyed();
        (0..4).for_each(|part| fixture.load(&pairs(100 * part..100 * (part + 1))));
        let (mover, undone, writer) = (fixture.begin(), fixture.begin(), fixture.begin());
        fixture.move_away(mover, 100..390);
        assert_eq!(fixture.rows(next(mover)), pairs((0..100).chain(390..400)));
        assert_eq!(fixture.delete(undone, 90..200), Ok(110));
        fixture.engine.abort(undone.transaction);
        assert_eq!(fixture.delete(writer, 380..395), Ok(15));
        fixture.commit(writer);
        let before = fixture.begin();
        fixture.tasks.run(fixture.engine.vacuum(STORAGE)).unwrap();
        if checkpoints {
            fixture.tasks.run(fixture.engine.checkpoint()).unwrap();
        }
        if commits {
            fixture.commit(mover);
        }
        fixture.crash();
        fixture.engine.prepared().into_iter().for_each(|in_doubt| fixture.engine.abort(in_doubt));
        assert_eq!(fixture.rows(before), pairs((0..380).chain(395..400)));
        fixture.settle();
        let left = pairs((0..if commits { 100 } else { 380 }).chain(395..400));
        assert_eq!(fixture.engine.size(STORAGE).rows, left.len() as u64);
        assert_eq!(fixture.rows_now(), left);
    }
}

#[test]
fn two_snapshots_differ_by_what_was_committed_between_them() {
    let fixture = Fixture::of_pairs();
    (0..3).for_each(|part| fixture.load(&pairs(20 * part..20 * (part + 1))));
    fixture.settle();
    let (older, writer, open) = (fixture.begin(), fixture.begin(), fixture.begin());
    fixture.move_away(older, 0..30);
    fixture.insert(writer, &pairs(100..130)).unwrap();
    fixture.delete(next(writer), 25..35).unwrap();
    fixture.delete(next(writer), 100..105).unwrap();
    fixture.commit(writer);
    fixture.insert(open, &pairs(200..203)).unwrap();
    fixture.delete(open, 0..3).unwrap();
    let newer = fixture.begin();
    assert_eq!(fixture.changed(newer, older), pairs(105..130));
    assert_eq!(fixture.changed(older, newer), pairs(25..35));
}
