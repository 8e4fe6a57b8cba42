//! Machines that do not grant what is asked. Each test restricts its own process.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::fs;

use cuda_tensor::safetensors::{self, Checkpoint};
use cuda_tensor::{Error, Tensor, npy};
use cuda_tests::*;

use super::{Folder, byte_vectors};

/// Makes these system calls fail with `errno` on this thread, and on those that it starts.
fn refuse(calls: &[libc::c_long], errno: i32) -> Outcome {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, skip_unless| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless,
        k,
    };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ, call as u32, 1));
        steps.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    }
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program is valid during the call, which copies it.
    let is_installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64) == 0
            && libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER as u64,
                &program,
            ) == 0
    };
    if !is_installed {
        skip!("the system has no seccomp filters");
    }
    Ok(())
}

fn saving_works_without_rename_permissions_or_sync() -> Outcome {
    let folder = Folder::new()?;
    let tensor = Tensor::from_host(&[1u8, 2, 3], [3])?;
    let old = folder.write("old", [9; 1000])?;
    refuse(
        &[libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2],
        libc::EBUSY,
    )?;
    refuse(&[libc::SYS_fchmod, libc::SYS_fsync], libc::ENOSYS)?;
    assert!(fs::rename(&old, folder.path("other")).is_err());

    safetensors::save(&old, [("w", &tensor)])?;
    assert_eq!(safetensors::load(&old)?["w"].to_bytes()?, [1, 2, 3]);
    npy::save(folder.path("new"), &tensor)?;
    assert_eq!(npy::load(folder.path("new"))?.to_bytes()?, [1, 2, 3]);
    assert_eq!(folder.file_count()?, 2);
    Ok(())
}

fn a_writable_file_in_a_read_only_folder_is_saved() -> Outcome {
    use std::os::unix::fs::PermissionsExt;
    const NOBODY: libc::uid_t = 65534;

    let folder = Folder::new()?;
    let tensor = Tensor::from_host(&[1u8, 2, 3], [3])?;
    let path = folder.write("a", "old")?;
    let set_mode = |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));
    set_mode(path.clone(), 0o666)?;
    set_mode(folder.path(""), 0o555)?;
    // SAFETY: it takes no pointer. Root ignores permissions, and for others this changes nothing.
    let user = unsafe { libc::setfsuid(NOBODY) };
    let is_enforced = folder.write("b", "").is_err();
    let saved = npy::save(&path, &tensor);
    // SAFETY: as above.
    unsafe { libc::setfsuid(user as libc::uid_t) };
    set_mode(folder.path(""), 0o700)?;
    if !is_enforced {
        skip!("the folder cannot be made read-only");
    }
    saved?;
    assert_eq!(npy::load(&path)?.to_bytes()?, [1, 2, 3]);
    Ok(())
}

fn a_checkpoint_may_have_more_shards_than_the_process_may_open() -> Outcome {
    const SHARDS: usize = 200;
    let folder = Folder::new()?;
    let shard = |n: usize| format!("model-{n:05}-of-{SHARDS:05}.safetensors");
    for n in 1..=SHARDS {
        folder.write(&shard(n), byte_vectors(&[(n.to_string(), [n as u8])]))?;
    }
    let limit = libc::rlimit {
        rlim_cur: 128,
        rlim_max: 128,
    };
    // SAFETY: the pointer is valid for the read.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);

    // The program's own files count too.
    let _others = [(); 100].map(|()| fs::File::open(folder.path(&shard(1))));
    let checkpoints = [(); 5].map(|()| Checkpoint::open(folder.path("")));
    let checkpoints: Vec<_> = checkpoints.into_iter().collect::<Result<_, _>>()?;
    for checkpoint in &checkpoints {
        let tensors = checkpoint.load_all()?;
        for n in 1..=SHARDS {
            assert_eq!(tensors[&n.to_string()].to_bytes()?, [n as u8]);
        }
    }
    // A shard that was not kept open cannot be read once another file has its name.
    safetensors::save(
        folder.path(&shard(200)),
        [("200", &Tensor::full([1], 0u8)?)],
    )?;
    assert_err!(checkpoints[0].load("200"), Error::Io { .. });
    Ok(())
}

tests![
    emulated saving_works_without_rename_permissions_or_sync,
    emulated a_writable_file_in_a_read_only_folder_is_saved,
    emulated a_checkpoint_may_have_more_shards_than_the_process_may_open,
];
