"""Adversarially Learned Inference (Dumoulin et al., ICLR 2017), in its semi-supervised form.

An encoder gives a pool image u the code ẑ; a decoder turns z ~ N(0, I) into the image x̃. The
discriminator is the classifier, with one more class, "generated", whose logit is fixed at 0:

    D(x, z) = logsumexp_k h(ψ(x))_k + j(ψ(x), z)
    discriminator:        L_s + λ · ⟨softplus(−D(u, ẑ)) + softplus(D(x̃, z))⟩
    encoder and decoder:  ⟨softplus(D(u, ẑ)) + softplus(−D(x̃, z))⟩

This is a reconstruction: how DST's authors joined ALI to their backbones is not known. Here the backbone
is the discriminator's image branch, and the code adds the same j to every class's logit, so prediction
needs no encoder. Encoder and decoder are small networks that fit any image size. All networks use the
run's optimizer; the paper's is Adam with `learning_rate: 0.0001` and `momentum: 0.5`.
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from methods.core.method import STRONG_VIEW_UNUSED, Method
from methods.core.network import freeze_running_statistics
from methods.core.outcome import Outcome
from methods.core.settings import Count, PartSettings, Weight
from methods.core.task import Batch, View

_SLOPE = 0.1


def _create_block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(_SLOPE))


class Encoder(nn.Module):
    """ẑ = mean(u) + deviation(u) · noise, standardized over the batch."""

    def __init__(self, channels: int, width: int, code: int) -> None:
        super().__init__()
        self.channels = channels
        self.layers = nn.Sequential(
            _create_block(channels, width, stride=2),
            _create_block(width, 2 * width, stride=2),
            _create_block(2 * width, 4 * width, stride=2),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * width, 2 * code),
        )

    def forward(self, images: Tensor) -> Tensor:
        mean, deviation = self.layers(images.expand(-1, self.channels, -1, -1)).chunk(2, 1)
        codes = mean + F.softplus(deviation) * torch.randn_like(mean)
        # The codes are standard normal at equilibrium. Unconstrained, their scale diverges under SGD.
        return F.batch_norm(codes, None, None, training=True)


class Decoder(nn.Module):
    """A 4 × 4 map, convolved at a quarter, a half and the whole of the requested `image_size`."""

    def __init__(self, channels: int, width: int, code: int) -> None:
        super().__init__()
        self.start = nn.Sequential(
            nn.Linear(code, 64 * width, bias=False),
            nn.Unflatten(1, (4 * width, 4, 4)),
            nn.BatchNorm2d(4 * width),
            nn.LeakyReLU(_SLOPE),
        )
        self.layers = nn.ModuleList(
            [
                _create_block(4 * width, 2 * width),
                _create_block(2 * width, width),
                nn.Conv2d(width, channels, 3, padding=1),
            ]
        )

    def forward(self, codes: Tensor, channels: int, image_size: int) -> Tensor:
        maps = self.start(codes)
        for layer, divisor in zip(self.layers, (4, 2, 1), strict=True):
            maps = layer(F.interpolate(maps, image_size // divisor))
        return maps[:, :channels].sigmoid()


def forward_with_frozen_weights(module: nn.Module, inputs: Tensor) -> Tensor:
    """Return `module(inputs)`, with gradient for `inputs` but none for the parameters."""
    return functional_call(module, {name: w.detach() for name, w in module.named_parameters()}, inputs)


def compute_adversarial_loss(to_raise: Tensor, to_lower: Tensor) -> Tensor:
    return F.softplus(-to_raise).mean() + F.softplus(to_lower).mean()


class ALI(Method, name="ali"):
    """The classifier also discriminates an encoder's (image, code) pairs from a decoder's."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the discriminator's adversarial loss."""
        code_size: Count = 64
        """Dimensions of z."""
        width: Count = 32
        """Channels of the encoder's first layer and the decoder's last; all their layers scale with it."""

        search = {"unlabelled_weight": {"spread": 10}, "code_size": {"low": 8, "high": 128}}

        @property
        def grace(self) -> float:
            return 0.3

    settings: Settings
    unused_settings = (STRONG_VIEW_UNUSED,)
    needs_pixels = True

    def new_state(self) -> None:
        backbone, width, code = self.classifier.backbone, self.settings.width, self.settings.code_size
        channels = backbone.std.numel()  # three for gray images too, if the backbone expects color
        self.encoder, self.decoder = Encoder(channels, width, code), Decoder(channels, width, code)
        self.joint = nn.Sequential(
            nn.Linear(backbone.width + code, 16 * width),
            nn.LeakyReLU(_SLOPE),
            nn.Dropout(0.5),
            nn.Linear(16 * width, 1),
        )

    def own_views(self) -> dict[str, View]:
        return {"real": View("unlabelled", "weak")}

    def step(self, batch: Batch) -> Outcome:
        backbone, head, images = self.classifier.backbone, self.classifier.head, batch.views["real"]
        inferred = self.encoder(images)
        sampled = torch.randn_like(inferred)
        generated, codes = self.decoder(sampled, *images.shape[1:3]), torch.cat([inferred, sampled])

        features = self.encode(batch.views)
        with freeze_running_statistics(backbone):  # evaluation sees no generated image
            for_discriminator = torch.cat([features["real"], backbone(generated.detach())])
            for_generators = torch.cat(
                [features["real"].detach(), forward_with_frozen_weights(backbone, generated)]
            )

        losses = self.labelled_losses(features, batch.labels)
        joint = self.joint(torch.cat([for_discriminator, codes.detach()], 1))
        real, fake = (head(for_discriminator) + joint).logsumexp(1).chunk(2)
        losses["discriminator"] = self.settings.unlabelled_weight * compute_adversarial_loss(real, fake)
        logs = {"ali.discriminator_accuracy": torch.cat([real > 0, fake <= 0]).float().mean()}

        joint = forward_with_frozen_weights(self.joint, torch.cat([for_generators, codes], 1))
        real, fake = (forward_with_frozen_weights(head, for_generators) + joint).logsumexp(1).chunk(2)
        losses["generator"] = compute_adversarial_loss(fake, real)
        return Outcome(losses, features, logs=logs)
