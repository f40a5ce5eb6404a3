"""Write on a CPU the very text that GPT-2 wrote on a seeded GPU.

The prompt and the seed are those of Hugging Face's guide "How to generate text".
"""

import transformers

import samedice.torch as st

MODEL = "openai-community/gpt2"


def main() -> None:
    """Print the text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = tokenizer("I enjoy walking with my cute dog", return_tensors="pt")
    with st.replay("rtx-3090@2.6", seed=42):
        tokens = model.generate(**prompt, max_new_tokens=40, do_sample=True, top_k=0)
    print(tokenizer.decode(tokens[0]))


if __name__ == "__main__":
    main()
