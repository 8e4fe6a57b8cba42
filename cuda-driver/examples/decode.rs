//! Decodes tokens with a toy model of 200 small layers, by launches and then by replaying a graph.
//!
//! The same `step` serves for both, although it allocates and drops a buffer in every layer.
//! The host checks all tokens.
//!
//! `cargo run --release --example decode`

use std::error::Error;
use std::time::Instant;

use cuda_driver::{Device, DeviceBuffer, Function, LaunchConfig, Module, Result, Stream};

const LAYERS: usize = 200;
const WIDTH: usize = 256;
const TOKENS: usize = 64;

struct Model {
    embed: Function,
    layer: Function,
    sample: Function,
    weights: Vec<DeviceBuffer<u32>>,
}

/// What one step hands to the next. It stays on the device.
struct Sequence {
    state: DeviceBuffer<u32>,
    token: DeviceBuffer<u32>,
}

fn weights_of(layer: usize) -> Vec<u32> {
    let weight = |index| ((layer * WIDTH + index) as u32).wrapping_mul(2_654_435_761) | 1;
    (0..WIDTH).map(weight).collect()
}

impl Model {
    fn load(stream: &Stream) -> Result<Self> {
        let module = Module::from_ptx(stream.context(), include_str!("decode.ptx"))?;
        let weights = (0..LAYERS).map(|layer| stream.alloc_from_host(&weights_of(layer)));
        Ok(Self {
            embed: module.function("decode_embed")?,
            layer: module.function("decode_layer")?,
            sample: module.function("decode_sample")?,
            weights: weights.collect::<Result<_>>()?,
        })
    }

    fn step(&self, stream: &Stream, Sequence { state, token }: &mut Sequence) -> Result<()> {
        let (all, width) = (LaunchConfig::for_elements(WIDTH), WIDTH as u32);
        // SAFETY: each kernel stays within one token and `width` elements, and writes only its
        // first argument.
        unsafe {
            stream.launch(&self.embed, all, (&mut *state, &*token, width))?;
            let mut hidden: Option<DeviceBuffer<u32>> = None;
            for weights in &self.weights {
                let (mut output, input) = (stream.alloc(WIDTH)?, hidden.as_ref().unwrap_or(state));
                stream.launch(&self.layer, all, (&mut output, input, weights, width))?;
                hidden = Some(output);
            }
            hidden.map_or(Ok(()), |hidden| stream.copy(state, &hidden))?;
            stream.launch(
                &self.sample,
                LaunchConfig::new(1, 1),
                (token, &*state, width),
            )
        }
    }
}

fn decode_on_host() -> Vec<u32> {
    let weights: Vec<_> = (0..LAYERS).map(weights_of).collect();
    let (mut state, mut token) = ([0u32; WIDTH], 0);
    let step = |_| {
        state = std::array::from_fn(|i| state[i].wrapping_add(token + i as u32));
        for weights in &weights {
            state = std::array::from_fn(|i| {
                state[i]
                    .wrapping_mul(weights[i])
                    .wrapping_add(state[(i + 1) % WIDTH] >> 3)
            });
        }
        token = (0..WIDTH).rev().max_by_key(|&i| state[i]).unwrap_or(0) as u32;
        token
    };
    (0..TOKENS).map(step).collect()
}

/// Runs `step` for each token from a blank sequence on, and checks the tokens.
fn decode(
    name: &str,
    stream: &Stream,
    sequence: &mut Sequence,
    step: impl Fn(&mut Sequence) -> Result<()>,
) -> Result<(), Box<dyn Error>> {
    stream.fill(&mut sequence.state, 0)?;
    stream.copy_from_host(&mut sequence.token, &[0])?;
    let (start, mut tokens) = (Instant::now(), Vec::new());
    for _ in 0..TOKENS {
        step(sequence)?;
        tokens.extend(stream.to_vec(&sequence.token)?);
    }
    let each = start.elapsed() / TOKENS as u32;
    if tokens != decode_on_host() {
        return Err(format!("{name}: the tokens {tokens:?} are wrong").into());
    }
    println!(
        "{name}: {TOKENS} right tokens, {each:.0?} each, starting {:?}",
        &tokens[..6]
    );
    Ok(())
}

fn run() -> Result<(), Box<dyn Error>> {
    let stream = Stream::new(&Device::new(0)?.primary_context()?)?;
    let model = Model::load(&stream)?;
    let mut sequence = Sequence {
        state: stream.alloc(WIDTH)?,
        token: stream.alloc(1)?,
    };
    decode("launches", &stream, &mut sequence, |sequence| {
        model.step(&stream, sequence)
    })?;

    let (graph, ()) = stream.capture(|stream| model.step(stream, &mut sequence))?;
    let replay = graph.instantiate()?;
    println!("captured {} nodes", graph.nodes()?.len());
    // The replay keeps the weights, the code and the temporaries alive by itself.
    drop((graph, model));
    decode("replays", &stream, &mut sequence, |_| {
        stream.launch_graph(&replay)
    })
}

fn main() -> std::process::ExitCode {
    match run() {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            std::process::ExitCode::FAILURE
        }
    }
}
