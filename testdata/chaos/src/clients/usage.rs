//! What this process holds: heap, tasks and sockets.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::runtime::Handle;

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes unchanged to the system's allocator, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps the contract of this same method.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub(super) fn heap_kib() -> usize {
    HEAP.load(Ordering::Relaxed) / 1024
}

pub(super) fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

pub(super) fn sockets() -> usize {
    let files = fs::read_dir("/dev/fd").expect("the open files are listed").flatten();
    files.filter(|file| fs::metadata(file.path()).is_ok_and(|file| file.file_type().is_socket())).count()
}
