"""A camera's picture: what counts as one, and the size and look in which a policy sees it."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from dtkit.support.errors import DtkitError

SIZE = 84  # pixels on the shorter side, as in robomimic
SIZES = range(32, 337)
WIDEST = 3  # times the shorter side. A longer strip is squeezed.
CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
PIXELS = "pixels"  # the key of an observation that is one picture
STYLES = ("sketch", "robosuite")
SHIFTS = ("lighting", "colours", "cameras")

Shape = tuple[int, int]  # height and width
Picture = UInt8[np.ndarray, "height width 3"]
Frames = UInt8[np.ndarray, "frame height width 3"]
Pictures = UInt8[np.ndarray, "*steps camera height width 3"]


class Look(NamedTuple):
    """How a policy's pictures are made. All but the shape is for those that dtkit renders."""

    shape: Shape = (SIZE, SIZE)
    style: str = "sketch"
    shifts: tuple[str, ...] = ()  # what is changed at random
    seed: int = 0  # of those changes


def is_picture(shape: Sequence[int]) -> bool:
    """Or a stack of them. Smaller grids are a game's board or a few observations, and are better taken as numbers."""
    has_channels = len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS)
    return len(shape) > 1 and sorted(shape)[-2] >= (16 if has_channels else 32)


def check_picture_size(size: object) -> None:
    if not (size is None or (isinstance(size, Integral) and size in SIZES)):
        raise DtkitError(f"picture_size is the pixels of the shorter side, {SIZES[0]} to {SIZES[-1]}, not {size!r}.")


def shape_for(given: Sequence[int], size: int | None = SIZE) -> Shape:
    """For a picture of the `given` shape: the same proportions, with a shorter side of `size`, or else as it is."""
    sides = given[1:] if len(given) == 3 and given[0] in CHANNELS else given[:2]
    shorter = int(size or min(sides))
    height, width = (min(round(side * shorter / min(sides)), WIDEST * shorter) for side in sides)
    return height, width


def as_rgb(given: Any, where: str) -> Picture:
    given = np.asarray(given)
    picture = np.moveaxis(given, 0, 2) if given.ndim == 3 and given.shape[0] in CHANNELS else np.atleast_3d(given)
    channels = picture.shape[2] if picture.ndim == 3 and min(picture.shape[:2]) >= 16 else 0
    if channels == 4 and np.ptp(picture[..., 3]) == 0:  # or else the fourth is a depth, or one more frame
        picture, channels = picture[..., :3], 3
    if picture.dtype == np.uint8 and channels in (1, 3):
        return picture.repeat(3, 2) if channels == 1 else picture
    if picture.dtype.kind == "f" and channels == 3 and picture.min() >= 0 and picture.max() <= 1:
        scaled = 255 * picture
        return np.rint(scaled, out=scaled).astype(np.uint8)
    raise DtkitError(
        f"{where} holds {given.dtype} {given.shape}, which dtkit cannot take as a picture. That is bytes (uint8) in "
        "grey, RGB or opaque RGBA, or colour in floats from 0 to 1. It is never depth, or a stack of frames. "
        "Convert it, flatten it or leave it out."
    )


def resized(rgb: Picture, shape: Shape) -> Picture:
    """In training and in use alike."""
    if rgb.shape[:2] == shape:
        return rgb
    if rgb.flags.c_contiguous:
        image = Image.fromarray(rgb)
    else:  # LeRobot's have their channels first, which Pillow reads several times sooner one by one
        image = Image.merge("RGB", [Image.fromarray(rgb[..., channel]) for channel in range(3)])
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BILINEAR))


def fitted(picture: Any, shape: Shape, where: str) -> Picture:
    return resized(as_rgb(picture, where), shape)
