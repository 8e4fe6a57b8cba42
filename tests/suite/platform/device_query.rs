//! The example that prints what a bug report needs.

#[path = "../../../cuda-driver/examples/device_query.rs"]
mod example;

use std::process::{Command, ExitCode};

use cuda_driver::Device;
use cuda_tests::{Outcome, child_process, tests};

fn device_query() -> Outcome {
    anyhow::ensure!(example::main() == ExitCode::SUCCESS, "the example failed");
    Ok(())
}

/// Whether the example succeeded, and all that it printed.
fn run(command: &mut Command) -> anyhow::Result<(bool, String)> {
    let output = command.output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok((output.status.success(), text))
}

fn prints_the_driver_and_each_device() -> Outcome {
    let (succeeded, text) = run(&mut child_process("device_query"))?;
    assert!(succeeded && !text.contains("unknown"), "{text}");
    let mut expected = vec![
        format!("library: {}", cuda_driver::sys::Driver::global()?.origin()),
        format!("driver: CUDA {}", cuda_driver::driver_version()?),
        "memory pools".to_owned(),
    ];
    for device in Device::all()? {
        expected.push(format!("{device}: {}", device.name()?));
        expected.push(device.uuid()?.to_string());
    }
    for words in expected {
        assert!(text.contains(&words), "{words:?} is not in:\n{text}");
    }
    Ok(())
}

fn without_a_driver_prints_what_was_tried_and_what_to_do() -> Outcome {
    let folder = tempfile::tempdir()?;
    let missing = folder.path().join("missing");
    let (succeeded, text) =
        run(child_process("device_query").env("CUDA_DRIVER_LIBRARY", &missing))?;
    assert!(!succeeded, "{text}");
    assert!(
        text.contains(&format!("tried {}: ", missing.display())),
        "{text}"
    );
    assert!(text.contains("install NVIDIA's driver"), "{text}");
    Ok(())
}

fn without_a_device_still_prints_the_driver() -> Outcome {
    let (succeeded, text) = run(child_process("device_query").env("CUDA_EMULATOR_DEVICES", "0"))?;
    assert!(!succeeded, "{text}");
    assert!(
        text.contains("driver: CUDA") && text.contains("sees no device"),
        "{text}"
    );
    Ok(())
}

tests![
    child device_query,
    prints_the_driver_and_each_device,
    bare without_a_driver_prints_what_was_tried_and_what_to_do,
    emulated without_a_device_still_prints_the_driver,
];
