"""An inference back end: the unmodified Hugging Face model, on one text at a time."""

from fnd.extensions import CompiledModel, InferenceBackend


class UnbatchedBackend(InferenceBackend):
    name = "unbatched"

    def is_available(self, device):
        return device == "cpu"

    def compile_model(self, module, device, padding_side):
        import torch

        module = module.to(device).eval()

        @torch.inference_mode()
        def compute_logits(encoded_texts):
            return torch.cat([module(input_ids=torch.tensor([token_ids])).logits for token_ids in encoded_texts])

        return CompiledModel(compute_logits, "fp32", "transformers, single texts")
