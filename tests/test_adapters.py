"""An adapter's matrices stay whole, however the model is given."""

import json

import pytest
import torch
from peft import LoHaConfig, LoraConfig, OFTConfig, get_peft_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import refract.torch
from tests.support.program import attempt
from tests.support.program import refract as program
from tests.support.torch_runs import (
    blobs,
    mlp,
    seed_and_one_thread,  # noqa: F401
    simulate,
)

pytestmark = [pytest.mark.binding, pytest.mark.filterwarnings("ignore:no tensor is")]

CONFIGS = {
    "lora": lambda: LoraConfig(r=4, target_modules=["0", "2", "4"]),
    "loha": lambda: LoHaConfig(r=4, target_modules=["0", "2", "4"]),
    "oft": lambda: OFTConfig(oft_block_size=4, target_modules=["2"]),
}


def factors_in(path):
    with safe_open(path, "pt") as file:
        records = json.loads(file.metadata()["refract.tensors"])["tensors"]
    return [record["name"] for record in records if record["role"] == "factor"]


@pytest.mark.parametrize("kind", CONFIGS)
def test_save_and_a_peft_folder_leave_adapters_whole(tmp_path, kind):
    model = get_peft_model(mlp(), CONFIGS[kind]())
    refract.torch.save(model, path := tmp_path / "start.safetensors")
    assert factors_in(path) == []
    model.save_pretrained(tmp_path / "folder")
    done = attempt("shard", tmp_path / "folder", clients=1, out=tmp_path / "sent")
    assert done.returncode == 0 and "--factorize" not in done.stderr, done.stderr
    assert factors_in(tmp_path / "sent/shard-0000.safetensors") == []


def test_lora_trains_at_the_default_keep_as_it_does_on_whole_layers(tmp_path):
    def trained(out, **options):
        torch.manual_seed(0)
        model = get_peft_model(mlp(), CONFIGS["lora"]())
        options |= {"aggregate": "delta", "lr": 0.1, "batch": 8}
        simulate(model, [blobs(32)], out=tmp_path / out, **options)
        return load_file(tmp_path / out / "model.safetensors")

    default, whole = trained("default"), trained("whole", keep=1)
    torch.testing.assert_close(default, whole)
    assert default["base_model.model.2.lora_B.default.weight"].any(0).all()


def test_adapters_are_known_by_whole_words_and_factorize_overrules(tmp_path):
    adapters = ["q.lora_A", "q_lora.down", "block.adapter.up", "lora_unet_up"]
    others = ["flora", "q.base_layer", "adapterless"]
    model = nn.Module()
    for path in "first", *adapters, *others, "last":
        owner, (*parents, name) = model, path.split(".")
        for parent in parents:
            if not hasattr(owner, parent):
                owner.add_module(parent, nn.Module())
            owner = getattr(owner, parent)
        owner.add_module(name, nn.Linear(4, 4, bias=False))
    start, bare = tmp_path / "start.safetensors", tmp_path / "bare.safetensors"
    left = refract.torch.save(model, start)
    weights = {f"{name}.weight" for name in adapters}
    assert {name for name in left if left[name] == "adapter"} == weights
    save_file(model.state_dict(), bare)
    layers = program("spectrum", bare)["layers"]
    assert model.state_dict().keys() - {layer["name"] for layer in layers} == weights

    refract.torch.save(model, start, factorize="*lora_A*")
    (layer,) = program("spectrum", bare, factorize="*lora_A*")["layers"]
    assert factors_in(start) == [layer["name"]] == ["q.lora_A.weight"]
