"""Digital corruptions."""

from io import BytesIO

import torch
from PIL import Image
from torch import Generator, Tensor
from torch.nn import functional

from zoo_builtin.shifts.corruptions.base import Corruption
from zoo_builtin.shifts.filters import apply_with_pillow, gaussian_blur, uniform


class Contrast(Corruption):
    """Corruption: each channel shrinks towards its mean."""

    parameters = {
        32: (0.75, 0.5, 0.4, 0.3, 0.15),
        64: (0.4, 0.3, 0.2, 0.1, 0.05),
        224: (0.4, 0.3, 0.2, 0.1, 0.05),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        return images.mean((2, 3), keepdim=True).lerp(images, self.severity_parameters(images))


class ElasticTransform(Corruption):
    """Corruption: a random affine map, then smooth local stretching."""

    parameters = {  # As shares of the side: the stretch, its smoothness, the affine map's reach.
        32: (
            (0, 0, 0.08),
            (0.05, 0.2, 0.07),
            (0.08, 0.06, 0.06),
            (0.1, 0.04, 0.05),
            (0.1, 0.03, 0.03),
        ),
        64: (
            (0, 0, 0.08),
            (0.05, 0.3, 0.06),
            (0.1, 0.08, 0.06),
            (0.1, 0.03, 0.03),
            (0.16, 0.03, 0.02),
        ),
        224: tuple(
            tuple(share * 244 / 224 for share in shares)  # ImageNet-C was made with 244.
            for shares in (
                (2, 0.7, 0.1),
                (2, 0.08, 0.2),
                (0.05, 0.01, 0.02),
                (0.07, 0.01, 0.02),
                (0.12, 0.01, 0.02),
            )
        ),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        stretch, smoothness, reach = self.severity_parameters(images)
        count, _, side, _ = images.shape
        # Grid coordinates run from -1 to 1, so a share of the side counts twice.
        anchors = images.new_tensor([[1, 1], [1, -1], [-1, -1]]) * 2 / 3
        moved = anchors + uniform(generator, count, 3, 2, low=-2 * reach, high=2 * reach)
        back = torch.linalg.inv(functional.pad(moved, (0, 1), value=1)) @ anchors
        images = _warp(images, back.mT, 0)
        noise = uniform(generator, count, 2, side, side, low=-1, high=1)
        flow = 2 * stretch * gaussian_blur(noise, smoothness * side, mirror=True, truncate=3)
        same = torch.eye(2, 3, device=images.device).expand(count, -1, -1)
        return _warp(images, same, flow.permute(0, 2, 3, 1))


def _warp(images: Tensor, affine: Tensor, flow: Tensor | int) -> Tensor:
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False) + flow
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


class Pixelate(Corruption):
    """Corruption: a lower resolution, enlarged again."""

    parameters = {
        32: (0.95, 0.9, 0.85, 0.75, 0.65),
        64: (0.9, 0.8, 0.7, 0.6, 0.5),
        224: (0.6, 0.5, 0.4, 0.3, 0.25),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        small, box = int(images.shape[-1] * self.severity_parameters(images)), Image.Resampling.BOX
        return apply_with_pillow(
            images, lambda one: one.resize((small, small), box).resize(one.size, box)
        )


class JpegCompression(Corruption):
    """Corruption: JPEG at a low quality."""

    parameters = {32: (80, 65, 58, 50, 40), 64: (65, 58, 50, 40, 25), 224: (25, 18, 15, 10, 7)}

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        def compress(image: Image.Image) -> Image.Image:
            image.save(file := BytesIO(), "JPEG", quality=self.severity_parameters(images))
            return Image.open(file)

        return apply_with_pillow(images, compress)
