//! What the types promise: each program must be refused, for the reason that its code names.
//! rustdoc checks those codes on a nightly compiler, or with `RUSTC_BOOTSTRAP=1`.

macro_rules! program {
    ($name:ident, $attributes:literal, $body:literal) => {
        #[doc = concat!("```", $attributes)]
        /// let context = cuda_tests::context()?;
        /// let stream = context.shared_stream()?;
        /// let mut buffer = stream.alloc::<u32>(4)?;
        /// let mut pinned = context.alloc_pinned::<u32>(4)?;
        /// let mut tensor = cuda_tensor::Tensor::<u32>::zeros([2, 2])?;
        #[doc = $body]
        /// # Ok::<(), cuda_driver::Error>(())
        /// ```
        struct $name;
    };
}

program!(TheCommonStartCompiles, "no_run", "");
program!(
    AViewCannotOutliveItsBuffer,
    "compile_fail,E0505",
    "let view = buffer.slice(..1)?; drop(buffer); stream.to_vec(&view)?;"
);
program!(
    ASharedViewCannotBeWritten,
    "compile_fail,E0596",
    "stream.fill(&mut *buffer.slice(..1)?, 0)?;"
);
program!(
    ACopyCannotAliasItself,
    "compile_fail,E0502",
    "stream.copy(&mut buffer, &buffer)?;"
);
program!(
    MutableViewsCannotOverlap,
    "compile_fail,E0499",
    "let (first, second) = (buffer.slice_mut(..2)?, buffer.slice_mut(1..)?); drop((first, second));"
);
program!(
    AViewCannotReachItsSiblingsElements,
    "compile_fail,E0599",
    "let (_head, tail) = tensor.split_at_mut(0, 1)?; tail.storage();"
);
program!(
    AViewCannotBeSwappedWithAnOwner,
    "compile_fail,E0277",
    "std::mem::swap(&mut *buffer, &mut *pinned.view_mut());"
);
program!(
    ElementsArePlainData,
    "compile_fail,E0277",
    "stream.alloc::<bool>(1)?;"
);
program!(
    PinnedMemoryIsNoSliceWithoutAGuard,
    "compile_fail,E0608",
    "let _first = pinned[0];"
);
program!(
    ASliceCannotOutliveItsGuard,
    "compile_fail,E0505",
    "let guard = pinned.read()?; let slice: &[u32] = &guard; drop(guard); let _first = slice[0];"
);
program!(
    GuardedMemoryCannotBeWrittenByAStream,
    "compile_fail,E0502",
    "let guard = pinned.read()?; stream.fill(&mut pinned, 0)?; drop(guard);"
);
program!(
    AFreedTensorIsGone,
    "compile_fail,E0382",
    "tensor.free()?; tensor.to_vec()?;"
);
program!(
    ATensorViewCannotOutliveItsTensor,
    "compile_fail,E0505",
    "let view = tensor.transpose(0, 1)?; drop(tensor); view.to_vec()?;"
);
program!(
    ABroadcastCannotBeWritten,
    "compile_fail,E0596",
    "tensor.broadcast([3, 2, 2])?.fill(0)?;"
);
program!(
    ATensorCannotBeSwappedWithAView,
    "compile_fail,E0277",
    "let mut other = tensor.try_clone()?; std::mem::swap(&mut *tensor, &mut *other.view_mut());"
);
program!(
    ElementTypesMustAgree,
    "compile_fail,E0308",
    "tensor.copy_from(&cuda_tensor::Tensor::<f32>::zeros([2, 2])?)?;"
);
program!(
    LaunchingIsUnsafe,
    "compile_fail,E0133",
    "let function = cuda_driver::Module::from_ptx(&context, \"\")?.function(\"f\")?; stream.launch(&function, cuda_driver::LaunchConfig::new(1, 1), (&buffer,))?;"
);
program!(
    AKernelCannotOutliveItsLibrary,
    "compile_fail,E0505",
    "let library = cuda_driver::Library::from_ptx(&context, \"\")?; let kernel = library.kernel(\"f\")?; drop(library); drop(kernel);"
);
program!(
    ForcingAResetIsUnsafe,
    "compile_fail,E0133",
    "context.device().force_reset()?;"
);
