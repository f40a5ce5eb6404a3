"""Fine-tune distilgpt2 for a few steps, then score a sentence, all without storing logits."""

import torch
import transformers

import samedice.torch as st

NAME = "distilbert/distilgpt2"
TEXT = "The same dice fall the same way on every machine."


def main() -> None:
    """Print the loss of each step, then each token's log-probability and entropy."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = st.fuse(transformers.AutoModelForCausalLM.from_pretrained(NAME))
    tokens = tokenizer(TEXT, return_tensors="pt")["input_ids"]

    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for step in range(3):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")

    with torch.no_grad():
        hidden = model.transformer(tokens).last_hidden_state
        stats = st.linear_token_stats(hidden[0], model.lm_head.weight, tokens[0], shift=1)
    print(f"\n{'token':10}{'log p':>7}{'entropy':>9}  likeliest")
    for token, log_prob, entropy, _, best in zip(tokens[0, 1:], *stats, strict=True):
        print(f"{tokenizer.decode(token):10}{log_prob:7.2f}{entropy:9.2f} {tokenizer.decode(best)}")


if __name__ == "__main__":
    main()
