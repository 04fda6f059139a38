"""What a camera policy sees."""

import base64
import io

import numpy as np
import torch
from IPython.display import HTML
from PIL import Image, ImageDraw

from dtkit.data.dataset import Dataset
from dtkit.policy import Policy
from dtkit.records.pictures import SIZE, Picture
from dtkit.show import markup
from dtkit.show.palette import colours

MOMENTS = 5
DRAWN = 8  # keypoints
ZOOM = 3


def _png(picture: Picture, points: np.ndarray) -> str:
    image = Image.fromarray(picture).resize((ZOOM * SIZE,) * 2, Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(image)
    for (x, y), colour in zip((points + 1) * image.width / 2, colours(range(DRAWN)).values(), strict=False):
        pen.ellipse((x - 5, y - 5, x + 5, y + 5), colour, "black")
    image.save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


@torch.no_grad()
def keypoints(data: Dataset, episode: int, policy: Policy | None = None) -> HTML:
    """Each camera at a few steps of an episode and, given a policy, those of its keypoints that move most."""
    if not data.spec.cameras:
        return markup.note("This data has no camera. Name one in keys=.")
    steps = np.linspace(0, len(data[episode]) - 1, MOMENTS, dtype=int).tolist()
    seen = [data.pictures(episode, step) for step in steps]
    rows = {}
    for index, camera in enumerate(data.spec.cameras):
        pictures = np.array([each[camera] for each in seen])
        points = np.zeros((MOMENTS, 0, 2))
        if policy is not None and (encoder := policy.model.eval().encoder):
            points = encoder.keypoints(index, torch.from_numpy(pictures).to(policy.model.device)).cpu().numpy()
            points = points[:, np.argsort(-points.var(0).sum(-1))[:DRAWN]]
        rows[camera] = list(zip(steps, map(_png, pictures, points), strict=True))
    return markup.styled(markup.part("strips", rows=rows))
