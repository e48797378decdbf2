//! What a program is built on, and whether it is an inference server.

use super::command::Command;
use super::process::ProcessTable;
use super::tree::Tree;

/// A program or module, the subcommand that makes it a server if it has others, and its framework.
const SERVERS: [(&str, Option<&str>, &str); 20] = [
    ("vllm", Some("serve"), "vllm"),
    ("vllm.entrypoints.openai.api_server", None, "vllm"),
    ("vllm.entrypoints.api_server", None, "vllm"),
    ("dynamo.vllm", None, "vllm"),
    ("sglang", Some("serve"), "sglang"),
    ("sglang.launch_server", None, "sglang"),
    ("dynamo.sglang", None, "sglang"),
    ("text-generation-launcher", None, "tgi"),
    ("text-generation-server", Some("serve"), "tgi"),
    ("text-embeddings-router", None, "tei"),
    ("tritonserver", None, "triton"),
    ("triton_python_backend_stub", None, "triton"),
    ("trtllm-serve", None, "tensorrt-llm"),
    ("lmdeploy", Some("serve"), "lmdeploy"),
    ("ollama", Some("serve"), "ollama"),
    ("ollama", Some("runner"), "ollama"),
    ("ollama_llama_server", None, "ollama"),
    ("llama-server", None, "llama.cpp"),
    ("llama_cpp.server", None, "llama.cpp"),
    ("tensorflow_model_server", None, "tensorflow"),
];
/// Parts of the paths of loaded libraries. A job often loads a second framework for its input or
/// its charts, so those that drive a device come first, and TensorFlow last.
const LIBRARIES: [(&str, &str); 6] = [
    ("/xla_cuda_plugin.so", "jax"),
    ("/_XLAC.", "pytorch"),
    ("/libtorch_cuda.so", "pytorch"),
    ("/jaxlib/", "jax"),
    ("/libtorch", "pytorch"),
    ("/libtensorflow", "tensorflow"),
];

/// The framework, which is empty when unknown, and whether the program serves. An engine that a
/// training script embeds is a worker of that script, and so no server.
pub fn of(table: &ProcessTable, pid: u32, tree: &Tree) -> (String, bool) {
    let server = server(&tree.program.command.clone().payload());
    let framework = server.or_else(|| loaded(table, pid)).unwrap_or_default();
    (framework.into(), server.is_some())
}

fn server(Command { name, arguments, .. }: &Command) -> Option<&'static str> {
    let runs = |(program, subcommand, _): &(&str, Option<&str>, _)| {
        program == name
            && subcommand.is_none_or(|word| arguments.first().is_some_and(|a| a == word))
    };
    SERVERS.into_iter().find(runs).map(|(_, _, framework)| framework)
}

fn loaded(table: &ProcessTable, pid: u32) -> Option<&'static str> {
    let map = table.memory_map(pid);
    LIBRARIES.iter().find(|(mark, _)| map.contains(mark)).map(|(_, framework)| *framework)
}
