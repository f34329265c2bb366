"""Small models of the architectures that users bring, with dropout off, each with an example batch."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

TOKENS = 40
CLASSES = 3
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"doremifa"]


def token_batch(length=7):
    ids = torch.randint(3, TOKENS, (2, length))
    return {"input_ids": ids, "attention_mask": (torch.arange(length) < torch.tensor([[length], [4]])).long()}


def image_batch(side=16):
    return (torch.randn(2, 3, side, side),)


def bert(dropout=0.0, **sizes):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 48} | sizes
    config = hf.BertConfig(
        vocab_size=TOKENS,
        num_attention_heads=2,
        max_position_embeddings=32,
        num_labels=CLASSES,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        **sizes,
    )
    return hf.BertForSequenceClassification(config), token_batch() | {
        "token_type_ids": torch.zeros(2, 7).long()
    }


def gpt2(dropout=0.0):
    config = hf.GPT2Config(
        vocab_size=TOKENS,
        n_embd=32,
        n_layer=2,
        n_head=2,
        n_positions=32,
        bos_token_id=1,
        eos_token_id=1,
        resid_pdrop=dropout,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
    )
    return hf.GPT2LMHeadModel(config), token_batch()


def llama(**sizes):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 96} | sizes
    config = hf.LlamaConfig(vocab_size=TOKENS, num_attention_heads=4, num_key_value_heads=2, **sizes)
    return hf.LlamaForCausalLM(config), {"input_ids": token_batch()["input_ids"]}


def t5():
    config = hf.T5Config(
        vocab_size=TOKENS,
        d_model=32,
        d_kv=16,
        d_ff=48,
        num_layers=1,
        num_heads=2,
        dropout_rate=0,
        decoder_start_token_id=0,
    )
    return hf.T5ForConditionalGeneration(config), token_batch() | {
        "decoder_input_ids": token_batch(5)["input_ids"]
    }


def vit():
    config = hf.ViTConfig(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=48,
        image_size=16,
        patch_size=4,
        num_labels=CLASSES,
    )
    return hf.ViTForImageClassification(config), image_batch()


def convnext():
    config = hf.ConvNextConfig(
        num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], patch_size=2, num_labels=CLASSES
    )
    return hf.ConvNextForImageClassification(config), image_batch()


def swin():
    config = hf.SwinConfig(
        image_size=16,
        patch_size=2,
        embed_dim=16,
        depths=[2, 1],
        num_heads=[1, 2],
        window_size=4,
        drop_path_rate=0.0,
        num_labels=CLASSES,
    )
    return hf.SwinForImageClassification(config), image_batch()


class WhisperLoss(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {
            f"{side}_{name}": size
            for side in ("encoder", "decoder")
            for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 48)]
        }
        tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
        config = hf.WhisperConfig(
            vocab_size=TOKENS,
            num_mel_bins=8,
            d_model=32,
            max_source_positions=10,
            max_target_positions=16,
            begin_suppress_tokens=None,
            **sizes,
            **tokens,
        )
        self.whisper = hf.WhisperForConditionalGeneration(config)

    def forward(self, batch):
        tokens = batch["target"]
        logits = self.whisper(batch["input"], decoder_input_ids=tokens[:, :-1]).logits
        loss = F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:], reduction="sum")
        return {"loss": loss, "count": tokens[:, 1:].numel()}


def whisper():
    return WhisperLoss(), {"input": torch.randn(2, 8, 20), "target": torch.randint(3, TOKENS, (2, 6))}


class Wav2Vec2Loss(nn.Module):
    def __init__(self):
        super().__init__()
        names = ("hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout", "layerdrop")
        config = hf.Wav2Vec2Config(
            vocab_size=TOKENS,
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=48,
            conv_dim=[16, 16],
            conv_stride=[3, 2],
            conv_kernel=[5, 3],
            num_conv_pos_embeddings=4,
            num_conv_pos_embedding_groups=2,
            apply_spec_augment=False,
            **dict.fromkeys(names, 0.0),
        )
        self.wav2vec2 = hf.Wav2Vec2ForCTC(config)

    def forward(self, input, target):
        frames = self.wav2vec2(input).logits.log_softmax(2).transpose(0, 1)
        lengths = [torch.full((len(input),), size) for size in (frames.shape[0], target.shape[1])]
        return {
            "loss": F.ctc_loss(frames, target, *lengths, reduction="sum"),
            "count": torch.tensor(target.numel()),
        }


def wav2vec2():
    return Wav2Vec2Loss(), (torch.randn(2, 100), torch.randint(3, TOKENS, (2, 4)))


def tiny_wav2vec2(**options):
    torch.manual_seed(0)
    dropouts = ["hidden", "attention", "activation", "final"]
    config = hf.Wav2Vec2Config(
        vocab_size=len(LETTERS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8, 8, 8],
        conv_kernel=[20, 8, 4],
        conv_stride=[10, 8, 4],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.3,
        layerdrop=0.0,
        mask_time_prob=0.0,
        **{f"{name}_dropout": 0.0 for name in dropouts},
        **options,
    )
    return hf.Wav2Vec2ForCTC(config)


class UNet(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()

        def block(inputs, outputs):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(
                convolution, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True), nn.Dropout2d(dropout)
            )

        self.down, self.bottom, self.merge = block(3, 4), block(4, 8), block(8, 4)
        self.up = nn.ConvTranspose2d(8, 4, 2, stride=2)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Conv2d(4, CLASSES, 1)

    def forward(self, x):
        fine = self.down(x)
        coarse = self.up(self.bottom(F.avg_pool2d(fine, 2)))
        return self.head(self.dropout(self.merge(torch.cat([fine, coarse], 1))))


def unet(dropout=0.0):
    return UNet(dropout), image_batch()


class Tagger(nn.Module):
    """An LSTM that gives each token a label."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, 8)
        self.lstm = nn.LSTM(8, 8, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0])


def lstm():
    return Tagger(), (token_batch()["input_ids"],)


def seeded(architecture, **options):
    torch.manual_seed(0)
    return architecture(**options)
