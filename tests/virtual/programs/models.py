"""Real `transformers` models, used as ordinary scripts use them."""

import tempfile
import threading

import torch
import transformers as hf
from harness import case, main, mark

SMALL = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**SMALL, "vocab_size": 1000, "num_key_value_heads": 2}


def tokens():
    return torch.randint(3, 1000, (2, 32)).cuda()


def train(model, **inputs):
    assert hf.utils.is_torch_tf32_available()  # Trainer refuses tf32=True without it.
    model.to("cuda").train()
    optimizer = torch.optim.AdamW(model.parameters())
    mark()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = model(**inputs).loss
    loss.backward()
    optimizer.step()
    assert all(parameter.grad.is_cuda for parameter in model.parameters() if parameter.grad is not None)


def generate(model, **options):
    prompt = tokens()
    output = model.cuda().eval().generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=5, **options)
    assert output.shape[1] == (6 if model.config.is_encoder_decoder else 37), output.shape
    return prompt, output


@case
def llama():
    ids = tokens()
    train(
        hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)), input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids
    )


@case
def llama_padded_and_checkpointed():
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER))
    model.gradient_checkpointing_enable()
    ids, mask = tokens(), torch.ones(2, 32, dtype=torch.long)
    mask[0, :5] = 0
    train(model, input_ids=ids, attention_mask=mask.cuda(), labels=ids)


@case
def llama_generate():
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)).half()
    prompt, output = generate(model)
    assert output[:, :32].tolist() == prompt.tolist()
    generate(model, do_sample=True, top_k=20, top_p=0.9, temperature=0.7, repetition_penalty=1.1)
    generate(model, num_beams=2)
    generate(model, cache_implementation="static")
    worker = threading.Thread(target=generate, args=(model,))
    worker.start()
    worker.join()


@case
def gpt2():
    model = hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=128, n_layer=2, n_head=4))
    train(model, input_ids=tokens(), labels=tokens())
    assert model.lm_head.weight is model.transformer.wte.weight
    generate(model, pad_token_id=0)


@case
def bert():
    train(hf.BertForMaskedLM(hf.BertConfig(**SMALL)), input_ids=tokens(), labels=tokens())


@case
def t5():
    config = hf.T5Config(d_model=128, d_ff=256, num_layers=2, num_heads=2, vocab_size=1000, decoder_start_token_id=0)
    model = hf.T5ForConditionalGeneration(config)
    train(model, input_ids=tokens(), labels=tokens())
    generate(model)


@case
def vit():
    model = hf.ViTForImageClassification(hf.ViTConfig(**SMALL))
    train(model, pixel_values=torch.randn(2, 3, 224, 224).cuda(), labels=torch.tensor([0, 1]).cuda())


@case
def resnet():
    model = hf.ResNetForImageClassification(hf.ResNetConfig(depths=[1, 1], hidden_sizes=[64, 128]))
    images = torch.randn(2, 3, 64, 64).to("cuda", memory_format=torch.channels_last)
    train(model.to(memory_format=torch.channels_last), pixel_values=images, labels=torch.tensor([0, 1]).cuda())


@case
def mixtral():
    model = hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4, output_router_logits=True))
    train(model, input_ids=tokens(), labels=tokens())
    model.config.output_router_logits = False
    generate(model.bfloat16())


@case
def mixtral_expert_by_expert():
    config = hf.MixtralConfig(**DECODER, num_local_experts=4, experts_implementation="eager")
    train(hf.MixtralForCausalLM(config), input_ids=tokens(), labels=tokens())


@case
def from_pretrained():
    with tempfile.TemporaryDirectory() as folder:
        original = hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, tie_word_embeddings=True))
        original.save_pretrained(folder)
        on_host = hf.AutoModelForCausalLM.from_pretrained(folder)
        assert torch.equal(on_host.lm_head.weight, original.lm_head.weight) and original.lm_head.weight.std() > 0.01
        model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to("cuda")
        assert (model.device, model.dtype) == (torch.device("cuda:0"), torch.bfloat16)
        generate(model)
        model.save_pretrained(folder)
        assert torch.equal(hf.AutoModelForCausalLM.from_pretrained(folder).lm_head.weight, original.lm_head.weight)


@case
def bert_small_inference():
    """The model and input of a real trace from an H100."""
    config = hf.BertConfig(hidden_size=512, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=8)
    with torch.device("cuda"):
        model, ids = hf.BertForMaskedLM(config).bfloat16().eval(), torch.ones(1, 141, dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    mark()
    with torch.no_grad():
        model(**inputs)


@case
def vit_base_inference():
    """The model and input of a real trace from an H100."""
    model = hf.ViTModel(hf.ViTConfig()).to("cuda", torch.bfloat16).eval()
    images = torch.randn(4, 3, 224, 224, device="cuda", dtype=torch.bfloat16)
    mark()
    with torch.inference_mode():
        model(images)


if __name__ == "__main__":
    main()
