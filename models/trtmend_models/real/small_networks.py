"""Small networks with random weights, written as their large counterparts are."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchvision.ops import nms
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM, T5Config, T5ForConditionalGeneration


class BrightnessBranch(nn.Module):
    """Chooses between two networks by the data, so that the If cannot be folded."""

    def __init__(self) -> None:
        super().__init__()
        self.bright = nn.Conv2d(3, 8, 3, padding=1)
        self.dark = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cond(x.mean() > 0.5, lambda image: self.bright(image), lambda image: self.dark(image), (x,))


class SqueezingRecognizer(nn.Module):
    """Squeezes an axis of unknown size, which TorchScript exports as an If whose branches differ in rank."""

    def __init__(self) -> None:
        super().__init__()
        self.collapse_height = nn.Conv2d(3, 16, (8, 3), padding=(0, 1))
        self.mix_columns = nn.Conv1d(16, 32, 3, padding=1)
        self.classify = nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.collapse_height(x).squeeze(2)
        return self.classify(self.mix_columns(columns).transpose(1, 2))


class RotaryAttention(nn.Module):
    """Causal attention with rotary position embedding by complex multiplication, as in Llama."""

    def __init__(self, width: int = 64, heads: int = 4, max_length: int = 256) -> None:
        super().__init__()
        self.heads = heads
        self.project_in = nn.Linear(width, 3 * width, bias=False)
        self.project_out = nn.Linear(width, width, bias=False)
        head_width = width // heads
        frequencies = 10000.0 ** (-torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(max_length), frequencies)
        self.register_buffer("rotations", torch.polar(torch.ones_like(angles), angles))

    def rotate(self, x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.rotations[: x.shape[2]]).flatten(3)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project_in(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(
            self.rotate(query), self.rotate(key), value, is_causal=True
        )
        return self.project_out(attended.transpose(1, 2).flatten(2))


class PackedTagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(100, 16)
        self.lstm = nn.LSTM(16, 32, num_layers=2, bidirectional=True, batch_first=True)
        self.classify = nn.Linear(64, 5)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.embed(tokens), lengths, batch_first=True, enforce_sorted=False)
        return self.classify(pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.classify = nn.Conv2d(3, 8, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.classify(nn.functional.interpolate(x, (32, 32), mode="bilinear", antialias=True))
        return nn.functional.interpolate(scores, (64, 64), mode="bilinear").argmax(1)


class TinyT5(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = T5Config(vocab_size=512, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
        self.model = T5ForConditionalGeneration._from_config(config, attn_implementation="eager")

    def forward(self, input_ids: Tensor, attention_mask: Tensor, decoder_input_ids: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask, decoder_input_ids, use_cache=False).logits


class TinyLlama(nn.Module):
    """Two layers, with the keys and values of each as inputs and outputs."""

    def __init__(self) -> None:
        super().__init__()
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        self.model = LlamaForCausalLM(
            LlamaConfig(vocab_size=512, hidden_size=64, intermediate_size=128, num_hidden_layers=2, **heads)
        )

    def forward(
        self, ids: Tensor, mask: Tensor, positions: Tensor, key0: Tensor, value0: Tensor, key1: Tensor, value1: Tensor
    ) -> tuple[Tensor, ...]:
        cache = DynamicCache([(key0, value0), (key1, value1)])
        logits = self.model(ids, mask, positions, cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class MixtureOfExperts(nn.Module):
    """Routes each token to two of four experts by `where` and `index_add`, as Mixtral does."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(32, 4)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 32)) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        weights, chosen = self.gate(tokens).softmax(-1).topk(2)
        weights = weights / weights.sum(-1, keepdim=True)
        masks = nn.functional.one_hot(chosen, len(self.experts)).permute(2, 1, 0)
        mixed = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            ranks, rows = torch.where(masks[index])
            mixed = mixed.index_add(0, rows, expert(tokens[rows]) * weights[rows, ranks, None])
        return mixed.reshape(x.shape)


class PaddedDetector(nn.Module):
    """A YOLO head with a score threshold and NMS by class, padded to 20 rows of box, score and class."""

    def __init__(self) -> None:
        super().__init__()
        self.predict = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.SiLU(), nn.Conv2d(16, 12, 2, 2))

    def forward(self, x: Tensor) -> Tensor:
        cells = self.predict(x).flatten(2)[0].T.sigmoid()
        centres, sizes = cells[:, :2] * 64, cells[:, 2:4] * 8
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        scores, classes = cells[:, 4:].max(1)
        likely = scores > 0.5
        boxes, scores, classes = boxes[likely], scores[likely], classes[likely]
        kept = nms(boxes + classes[:, None] * 128, scores, 0.5)[:20]  # boxes of different classes never overlap
        rows = torch.cat([boxes[kept], scores[kept, None], classes[kept, None].float()], 1)
        return nn.functional.pad(rows, (0, 0, 0, 20 - rows.shape[0]))
