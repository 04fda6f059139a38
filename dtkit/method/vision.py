"""Pictures as features: a trunk of convolutions, whose maps are flattened into a few numbers for each camera."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from dtkit.method.config import Config
from dtkit.method.problem import Problem
from dtkit.records.episodes import Episode
from dtkit.records.films import film_path, read_frames, read_into, write_film
from dtkit.records.pictures import Shape
from dtkit.support.errors import DtkitError, require
from dtkit.support.files import digest
from dtkit.support.progress import progress_bar

FEATURES = 96  # of each camera
CROP = 76 / 84  # of each side, as in robomimic
GAIN = 0.2  # the most by which training changes a picture's contrast, and half as much each colour's
OFFSET = 0.1  # the same for its brightness
# timm's name, its options, and the side that pictures are enlarged to.
PRETRAINED: dict[str, tuple[str, dict[str, Any], int]] = {
    "resnet18": ("resnet18.a1_in1k", {"out_indices": [3]}, 168),
    "dinov2-small": ("vit_small_patch14_dinov2.lvd142m", {"out_indices": [-1], "img_size": 112}, 112),
}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and deviation that both were trained with
SQUEEZED = 16  # channels that a pretrained trunk's hundreds are brought down to

Bytes = UInt8[Tensor, "batch height width 3"]
Colours = Float[Tensor, "batch 3 height width"]  # from -1 to 1
Maps = Float[Tensor, "batch channel row column"]
Seen = Float[Tensor, "batch camera ..."]  # pictures or, for a frozen trunk, what it made of them


def cropped(pictures: Bytes, shape: Shape, at_random: bool) -> Bytes:
    """Each at a place of its own, or else in the centre."""
    batch, height, width, _ = pictures.shape
    slack = height - shape[0], width - shape[1]
    if not at_random:
        return pictures.narrow(1, slack[0] // 2, shape[0]).narrow(2, slack[1] // 2, shape[1])
    top, left = (torch.randint(each + 1, [batch], device=pictures.device) for each in slack)
    every = pictures.flatten(2).unfold(1, shape[0], 1).unfold(2, 3 * shape[1], 3)  # a view of every crop
    return every[torch.arange(batch, device=pictures.device), top, left].unflatten(2, (-1, 3))


def coloured(pictures: Bytes, at_random: bool) -> Colours:
    """In training, each has a contrast, a brightness and a tint of its own."""
    if not at_random:
        return (pictures / 127.5 - 1).permute(0, 3, 1, 2)
    batch, _, width, _ = pictures.shape
    draws = 2 * torch.rand(2, batch, 1, 4, device=pictures.device) - 1
    gain, offset = (draws[..., :1] + draws[..., 1:] / 2).repeat(1, 1, 1, width)  # whole rows are far quicker
    gain = 1 + GAIN * gain
    rows = pictures.flatten(2).float().mul_(gain / 127.5).add_(2 * OFFSET * offset - gain)
    return rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)


def small_trunk() -> nn.Module:
    def layer(inputs: int, outputs: int, side: int, stride: int) -> list[nn.Module]:
        norm = nn.GroupNorm(1, outputs)  # with more groups, a step on a CPU takes up to twice as long
        return [nn.Conv2d(inputs, outputs, side, stride, side % 2), norm, nn.ReLU(inplace=True)]

    return nn.Sequential(*layer(3, 32, 4, 4), *layer(32, 48, 3, 2), *layer(48, 48, 3, 1), *layer(48, 64, 3, 2))


class PretrainedTrunk(nn.Module):
    """Its weights are fetched when training begins. A stored run holds them, so loading needs no network."""

    scaling: Float[Tensor, "2 3 1 1"]

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.side = PRETRAINED[name][2]
        self.network = self._create(pretrained=False)
        self.register_buffer("scaling", torch.tensor(IMAGENET)[..., None, None], persistent=False)

    def _create(self, *, pretrained: bool) -> Any:
        model, options, _ = PRETRAINED[self.name]
        return require("timm", "vision").create_model(model, pretrained, features_only=True, **options)

    def fetch(self) -> None:
        try:
            self.network.load_state_dict(self._create(pretrained=True).state_dict())
        except Exception as error:  # the hub's client has its own family of errors
            raise DtkitError(f"Could not fetch timm/{PRETRAINED[self.name][0]} from Hugging Face: {error}") from error

    def forward(self, colours: Colours) -> Maps:
        mean, deviation = self.scaling
        values = ((colours + 1) / 2 - mean) / deviation
        return self.network(nn.functional.interpolate(values, self.side, mode="bilinear"))[0]


class Encoder(nn.Module):
    """Each camera has a small trunk of its own, or they share a pretrained one."""

    features = FEATURES

    def __init__(self, config: Config, problem: Problem) -> None:
        super().__init__()
        self.cameras, self.shape = problem.cameras, problem.picture
        self.size = self.features * self.cameras
        self.is_pretrained = config.encoder != "small"
        self.is_frozen = config.freeze_encoder and self.is_pretrained
        self.crop = self.shape if self.is_frozen else (round(CROP * self.shape[0]), round(CROP * self.shape[1]))
        trunks = [PretrainedTrunk(config.encoder)] if self.is_pretrained else self.small_trunks()
        self.trunks = nn.ModuleList(trunks).requires_grad_(not self.is_frozen)
        with torch.no_grad():
            self.map_shape = tuple(self.trunks[0].eval()(torch.zeros(1, 3, *self.crop)).shape[1:])
        self.heads = nn.ModuleList(self.head() for _ in range(self.cameras))
        self.train()

    def small_trunks(self) -> list[nn.Module]:
        return [small_trunk() for _ in range(self.cameras)]

    def head(self) -> nn.Module:
        channels, rows, columns = self.map_shape
        squeeze = [nn.Conv2d(channels, SQUEEZED, 1), nn.ReLU()] if self.is_pretrained else []
        inputs = (SQUEEZED if squeeze else channels) * rows * columns
        return nn.Sequential(*squeeze, nn.Flatten(), nn.Linear(inputs, FEATURES), nn.LayerNorm(FEATURES))

    def train(self, mode: bool = True) -> "Encoder":
        super().train(mode)
        self.trunks.train(mode and not self.is_frozen)
        return self

    def fetch(self) -> None:
        if isinstance(self.trunks[0], PretrainedTrunk):
            self.trunks[0].fetch()

    def maps(self, camera: int, seen: Tensor) -> Maps:
        if seen.is_floating_point():
            return seen.float()
        trunk = self.trunks[camera % len(self.trunks)]
        return trunk(coloured(cropped(seen, self.crop, trunk.training), trunk.training))

    def forward(self, seen: Seen) -> Float[Tensor, "batch feature"]:
        each = [head(self.maps(camera, seen[:, camera])) for camera, head in enumerate(self.heads)]
        return torch.cat(each, 1).float()

    # A frozen trunk's maps are computed once, and training reads them in place of pictures.

    def read(self, films: Sequence[str], steps: Sequence[int]) -> np.ndarray:
        if not self.is_frozen:
            return read_frames(films, steps, self.shape)
        maps, folder = np.empty((len(films), *self.map_shape), np.float16), str(film_path(""))
        for film, step, each in zip(films, steps, maps, strict=True):
            read_into(each, film, step, folder)
        return maps

    @torch.no_grad()
    def _frozen_maps(self, film: str, steps: np.ndarray) -> np.ndarray:
        pictures = torch.from_numpy(read_frames([film] * len(steps), steps.tolist(), self.shape))
        return self.maps(0, pictures.to(next(self.parameters()).device)).half().cpu().contiguous().numpy()

    def precomputed(self, episodes: Sequence[Episode], weights: str) -> list[Episode]:
        if not self.is_frozen:
            return list(episodes)
        made = []
        with progress_bar("Encoding", sum(map(len, episodes)), "frame") as bar:
            for episode in episodes:
                names = tuple(digest([film, len(episode), self.shape, weights]) for film in episode.films)
                for film, name in zip(episode.films, names, strict=True):
                    if not film_path(name).exists():
                        pieces = np.array_split(np.arange(len(episode)), 1 + len(episode) // 32)
                        write_film(name, (self._frozen_maps(film, piece) for piece in pieces))
                made.append(replace(episode, films=names))
                bar.update(len(episode))
        return made
