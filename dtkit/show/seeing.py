"""What a camera policy sees, and which parts of that its plans depend on."""

import base64
import io
from itertools import product

import numpy as np
import torch
from IPython.display import HTML
from jaxtyping import Float
from PIL import Image

from dtkit.data.dataset import Dataset
from dtkit.offline import buffer_of
from dtkit.policy import Policy
from dtkit.records.pictures import Picture, resized
from dtkit.run.preparing import with_films
from dtkit.show import markup

MOMENTS = 5
CELLS = 12  # along each side. A patch hides two by two of them.
WIDTH = 252  # pixels
DIMMEST = 0.25  # the brightness of what a plan ignores

Heat = Float[np.ndarray, "height width"]  # from 0 to 1


def _png(picture: Picture, heat: Heat | None) -> str:
    if heat is not None:
        light = DIMMEST + (1 - DIMMEST) * heat[..., None]
        picture = (light * resized(picture, (heat.shape[0], heat.shape[1]))).astype(np.uint8)
    image = Image.fromarray(picture)
    image = image.resize((WIDTH, WIDTH * image.height // image.width), Image.Resampling.NEAREST)
    image.save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


@torch.no_grad()
def sensitivity(policy: Policy, one: Dataset, step: int) -> list[Heat]:
    """For each camera, how far the plan moves when a patch is hidden (Zeiler and Fergus, 2014)."""
    model = policy.model.eval()
    assert model.encoder
    buffer = buffer_of(policy, with_films(one, model))
    ends = torch.tensor([step], device=buffer.device)
    window = model.completed(buffer.batch(ends, policy.config.context, 1), buffer).window
    height, width = shape = model.problem.picture
    seen = np.array([resized(picture, shape) for picture in one.pictures(0, step).values()])
    rows, columns = np.arange(height) * CELLS // height, np.arange(width) * CELLS // width
    corners = product(range(CELLS - 1), repeat=2)
    patches = np.array(
        [np.outer(np.isin(rows - top, (0, 1)), np.isin(columns - left, (0, 1))) for top, left in corners]
    )

    def plans(pictures: np.ndarray) -> torch.Tensor:
        assert model.encoder
        copies = type(window)(*(part.repeat_interleave(len(pictures), 0) for part in window))
        is_now = copies.time == step
        features = model.encoder(torch.from_numpy(pictures).to(model.device))
        copies.observation[is_now, -model.encoder.size :] = features.repeat_interleave(is_now.sum(1), 0)
        return model.head.act(model.read(copies)[:, -1]).flatten(1)

    heats = []
    for camera, picture in enumerate(seen):
        background = np.median(picture, (0, 1))  # grey or a blur would put a false object on a bare table
        hidden = seen[None].repeat(len(patches), 0)
        hidden[:, camera] = np.where(patches[..., None], background, picture)
        moved = (plans(hidden) - plans(seen[None])).norm(dim=1).cpu().numpy()
        heat = np.tensordot(moved, patches, 1) / patches.sum(0)
        heats.append(heat / heat.max().clip(min=1e-12))
    return heats


def keypoints(data: Dataset, episode: int, policy: Policy | None = None) -> HTML:
    """Each camera at a few steps of an episode. Given a policy, the places that its plan depends on are lit."""
    if not data.spec.cameras:
        return markup.note("This data has no camera. Name one in keys=.")
    one = data[[episode]]
    rows: dict[str, list[tuple[int, str]]] = {camera: [] for camera in data.spec.cameras}
    for step in np.linspace(0, len(one[0]) - 1, MOMENTS, dtype=int).tolist():
        pictures = one.pictures(0, step)
        heats = sensitivity(policy, one, step) if policy and policy.model.encoder else []
        for index, (camera, picture) in enumerate(pictures.items()):
            rows[camera].append((step, _png(picture, heats[index] if heats else None)))
    return markup.styled(markup.part("strips", rows=rows))
