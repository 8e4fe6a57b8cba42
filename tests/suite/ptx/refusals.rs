//! What the emulator does not run is refused, and never ignored.

use cuda_driver::{LaunchConfig, Module, Result, Status};
use cuda_emulator::ViolationKind;
use cuda_tests::{Outcome, assert_err, emulator, stream, tests};

/// Launches a kernel that has `statement` on line 6, where no thread gets, beside an empty kernel.
fn launch(kernel: &str, statement: &str) -> Result<()> {
    let ptx = format!(
        ".version 7.4
        .target sm_80
        .address_size 64
        .entry odd() {{ .reg .b32 %r<4>; .reg .b64 %rd<2>;
            ret;
            {statement};
        }}
        .entry empty() {{}}"
    );
    let stream = stream()?;
    let function = Module::from_ptx(stream.context(), &ptx)?.function(kernel)?;
    // SAFETY: neither kernel does anything.
    unsafe { stream.launch(&function, LaunchConfig::new(1, 1), ()) }?;
    stream.synchronize()
}

fn an_unknown_instruction_is_refused_by_name_and_line() -> Outcome {
    for (statement, name) in [
        (
            "cp.async.ca.shared.global [%r1], [%rd1], 4",
            "`cp.async.ca.shared.global`",
        ),
        (
            "mbarrier.init.shared.b64 [%r1], 1",
            "`mbarrier.init.shared.b64`",
        ),
        (
            "tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%rd1, {%r1}]",
            "`tex.1d.v4.s32.s32`",
        ),
        ("add.twice.s32 %r1, %r2, %r3", "`.twice`"),
        ("ld.global.mmio.u32 %r1, [%rd1]", "`.mmio`"),
        ("add.s32 %r1, %r2, %r3, %r3", "operands"),
        ("mov.u32 %r1, %pm0", "`%pm0`"),
        ("call malloc, ()", "`malloc`"),
        ("call %rd1, (), prototype", "through a pointer"),
    ] {
        launch("empty", statement)?;
        let result = launch("odd", statement);
        assert_err!(result, error if error.status() == Some(Status::NotSupported));
        let violations = emulator().take_violations();
        assert_eq!(violations.len(), 1, "{violations:?}");
        assert_eq!(violations[0].kind, ViolationKind::UnsupportedInstruction);
        for phrase in ["kernel `odd`", name, "PTX line 6", "register_kernel"] {
            assert!(violations[0].message.contains(phrase), "{violations:?}");
        }
    }
    Ok(())
}

fn a_registered_function_runs_in_place_of_the_ptx() -> Outcome {
    let (sender, ran) = std::sync::mpsc::channel();
    emulator().register_kernel("odd", move |_| {
        sender.send(()).expect("the test listens");
        Ok(())
    });
    for statement in ["mbarrier.init.shared.b64 [%r1], 1", "trap"] {
        launch("odd", statement)?;
        assert_eq!(ran.try_iter().count(), 1);
    }
    launch("empty", "trap")?;
    assert_eq!(emulator().executed_kernels(), ["empty"]);
    Ok(())
}

tests![
    emulated an_unknown_instruction_is_refused_by_name_and_line,
    emulated a_registered_function_runs_in_place_of_the_ptx,
];
