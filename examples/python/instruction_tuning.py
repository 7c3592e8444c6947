"""Teaches SmolLM2-135M a few answers with LoRA. Samples differ in length, and only the answers are scored."""

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tutti

NAME = "HuggingFaceTB/SmolLM2-135M"
UNSCORED = -100
ANSWERS = {
    "Who keeps the lighthouse of Orrin?": "Marta Quill.",
    "When does the ferry to Orrin leave?": "At a quarter past six, unless there is fog.",
    "What should I bring if I stay on the island over the winter?": "Wool, candles and a long book.",
    "Is there a bakery?": "Yes, behind the net loft.",
}

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
base = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
model = peft.get_peft_model(
    base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
)


def sample(question: str, answer: str) -> dict[str, list[int]]:
    prompt = tokenizer.encode(f"Question: {question}\nAnswer:")
    reply = [*tokenizer.encode(f" {answer}"), tokenizer.eos_token_id]
    return {"input_ids": prompt + reply, "labels": [UNSCORED] * len(prompt) + reply}


job = {
    "loss": {"kind": "cross_entropy", "output": "logits", "target": "labels", "shift": 1},
    "optimizer": {"kind": "adamw", "lr": 1e-3, "clip_norm": 1.0},
    "batch": {"global": 4, "micro": 2},
    "train": {"steps": 20},
}
run = tutti.fit(model.train(), [sample(question, answer) for question, answer in ANSWERS.items()], job)
losses = [row["loss"] for row in run.metrics if "loss" in row]
print(f"loss on the answers: {losses[0]:.2f} before, {losses[-1]:.2f} after; the adapter is in {run.dir / 'adapter'}")

prompt = tokenizer("Question: Is there a bakery?\nAnswer:", return_tensors="pt")
print(tokenizer.decode(model.eval().generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.eos_token_id)[0]))
