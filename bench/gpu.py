"""The timings of bench/gpu. Usage: gpu.py cuda|opencl [WORKLOAD]..., or gpu.py export to write the jobs alone."""

import json
import math
import statistics
import sys
import time

import torch
from torch import nn
from workloads import WORKLOADS, Transformer, Workload, time_pytorch, time_tutti

SIDE = 4096
TIMED = {name: WORKLOADS[name] for name in ("mlp", "resnet", "gpt", "lstm")} | {
    "gpt2": Workload("gpt2", lambda: Transformer(12, 768, 1024, 50257), (1024,), 50257, True, 8, 8, 8),
    "products": Workload(
        "products",
        lambda: nn.Sequential(nn.Linear(SIDE, SIDE, bias=False), nn.Linear(SIDE, SIDE, bias=False)),
        (SIDE,),
        SIDE,
        False,
        SIDE,
        SIDE,
        8,
    ),
}


def export_without_weights(workload: Workload) -> None:
    """Leaves a job of a few kilobytes, whose large weights are drawn and whose data is written on first use."""
    import onnx

    folder = workload.job()
    model, drawn = onnx.load(folder / "model.onnx"), []
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and math.prod(tensor.dims) > 4096:
            onnx.external_data_helper.set_external_data(tensor, "absent.data", 0, len(tensor.raw_data))
            tensor.ClearField("raw_data")
            drawn.append(tensor.name)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    init = f'init = ({{ weights = {json.dumps(drawn)}; kind = "normal"; scale = 0.02; }});'
    (folder / "job.cfg").write_text((folder / "job.cfg").read_text().replace('.onnx";', f'.onnx"; {init}'))
    for data in folder.glob("*.npy"):
        data.unlink()


def fingerprint(workload: Workload, device: str) -> str:
    time_tutti(workload, {"parallel.device": device, "train.steps": 2}, threads=torch.get_num_threads())
    return str(json.loads((workload.job() / "run/summary.json").read_text())["fingerprint"])


def compare_products(workload: Workload, device: str, peer: str) -> None:
    time_tutti(workload, {"parallel.device": device, "output.profile": "true"})
    events = json.loads((workload.job() / "run/trace.json").read_text())["traceEvents"]
    ours = statistics.median(event["dur"] for event in events if event.get("name") == "MatMul") / 1e6
    a, times = torch.randn(SIDE, SIDE, device=peer), []
    for _ in range(10):
        start = time.perf_counter()
        (a @ a)[0, 0].item()
        times.append(time.perf_counter() - start)
    theirs, flops = statistics.median(times), 2 * SIDE**3
    print(f"products of side {SIDE}: {flops / ours / 1e12:.2f} TFLOP/s, {theirs / ours:.0%} of PyTorch's on {peer}")


def main() -> None:
    device, names = sys.argv[1], sys.argv[2:] or list(TIMED)
    if device == "export":
        for name in names:
            export_without_weights(TIMED[name])
        return
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    peer = "cuda" if torch.cuda.is_available() else "cpu"
    for name in names:
        workload = TIMED[name]
        if name == "products":
            compare_products(workload, device, peer)
            continue
        if fingerprint(workload, device) != fingerprint(workload, "cpu"):
            raise SystemExit(f"{name}: the fingerprint on {device} is not the CPU's")
        ours = time_tutti(workload, {"parallel.device": device}).step_ms
        theirs = time_pytorch(workload, torch.get_num_threads(), peer)
        torch.cuda.empty_cache()
        print(f"{name}: the CPU's bits; {ours:.1f} ms, {theirs / ours:.2f}x as fast as PyTorch on {peer}", flush=True)


if __name__ == "__main__":
    main()
