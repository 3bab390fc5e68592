// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A thread's own cycles, as it is switched out and in.

use pmuclock_core::thread::ThreadPage;

#[test]
fn only_time_on_a_cpu_counts() {
    let page = ThreadPage::default();
    let read = |raw| page.read(|| Ok::<_, ()>(raw));
    page.start(1000);
    assert_eq!(read(1070), Ok(70));
    page.switch_out(1100);
    page.switch_in(9000);
    assert_eq!(read(9001), Ok(101));
    // The next CPU's count is less than the thread's own.
    page.switch_out(9100);
    page.switch_in(5);
    assert_eq!(read(8), Ok(203));
}

#[test]
fn a_migration_during_a_read_gives_the_count_at_the_switch() {
    for raw_on_either_cpu in [1090, 50_010] {
        let page = ThreadPage::default();
        page.start(1000);
        let read = page.read(|| {
            page.switch_out(1100);
            page.switch_in(50_000);
            Ok::<_, ()>(raw_on_either_cpu)
        });
        assert_eq!(read, Ok(100));
    }
}
