"""Paint into CT slices the diseases and ways of scanning that the training data has too little of.

The labels must be lung, then infection. Each transform changes a share ``prob`` of a batch's slices.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from monai.config import KeysCollection

from monai_lesionseg.transforms.augment import Batch, RandBatch, blur
from monai_lesionseg.transforms.canvas import AIR_HU, Canvas, wide_blur

_MIN_LUNG_PIXELS = 200
_CANVAS_SLICES, _CANVASES = 12, 20  # So that a large batch holds several kinds of paint, and is still quick to paint.
_OPACITIES = {"patches": 0.27, "lobe": 0.28, "diffuse": 0.17, "nodules": 0.1, "spots": 0.12, "mass": 0.06}
"""How often each kind is painted."""


class RandPaintBatch(RandBatch):
    """Base of the transforms that paint on a few slices at a time, in HU.

    Args:
        window: the HU that 0 and 1 stand for in the batch.
    """

    needs_lung = True

    def __init__(
        self, prob: float, window: Sequence[float] = (-1250, 250), keys: KeysCollection = ("image", "label")
    ) -> None:
        super().__init__(prob, keys=keys)
        self.low, self.width = window[0], window[1] - window[0]

    def __call__(self, batch: Batch) -> Batch:
        image, label = batch[self.image], batch[self.label]
        for few in filter(len, self.few(image, self.prob).split(max(_CANVAS_SLICES, len(image) // _CANVASES))):
            own_image, own_label = image[few], label[few]
            canvas = Canvas(own_image * self.width + self.low, painted := own_label.clone(), self)
            fits = canvas.inside.sum(dim=(1, 2, 3), keepdim=True) >= _MIN_LUNG_PIXELS * self.needs_lung
            self.paint(canvas, batch)
            image[few] = torch.where(fits, canvas.hu.sub_(self.low).div_(self.width), own_image)
            label[few] = torch.where(fits, painted, own_label)
        return batch

    @abstractmethod
    def paint(self, canvas: Canvas, batch: Batch) -> None:
        """Change ``canvas`` in place. ``batch`` is for a transform that borrows from other slices."""


class RandBreathBatch(RandPaintBatch):
    """Breathe in or out. Lung in expiration is denser, most of all at the back, and it is still healthy."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        healthy = canvas.healthy_hu
        wanted = (canvas.between(-900, -690) + canvas.offset).clamp(healthy - 90, healthy + 150)
        slope = canvas.between(0, 1.2) * (wanted - AIR_HU) / 300  # In HU for each pixel towards the back.
        back = canvas.towards(canvas.between(-15, 15), canvas.inside, 0).clamp(-70, 70)
        change = wanted - healthy + slope * back + canvas.between(0, 15) * canvas.field(20)
        # Airways and vessels keep their density.
        smooth = blur(canvas.hu)
        parenchyma = ((smooth - AIR_HU) / (healthy - AIR_HU).clamp(min=80)).clamp(0, 1) * (smooth / healthy).clamp(0, 1)
        canvas.hu += canvas.reach * parenchyma * change


class RandFewVesselsBatch(RandPaintBatch):
    """Fade the vessels of healthy lung, as thick slices or poor perfusion do. Its density still tells it from air."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        healthy = blur(blur((canvas.inside & (canvas.infection < 0.5)).float())) ** 4
        faded = torch.sigmoid(4 * (canvas.field(40) + canvas.between(0, 2))) * canvas.between(0.7, 1)
        canvas.blend(healthy * faded, canvas.healthy_hu + canvas.grain())


class RandEmphysemaBatch(RandPaintBatch):
    """Darken parts of the healthy lung, from small holes to whole lobes. What lies between them is no ground glass."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        score = canvas.ragged(4 * 15 ** canvas.pick(0, 1)) + canvas.between(0, 1) * canvas.field(70)
        depth = canvas.top_share(score, canvas.inside, canvas.between(0.15, 0.85))
        weight = torch.sigmoid(depth * canvas.between(4, 25)) * (1 - canvas.infection.clamp(0, 1))
        # Large vessels stay, and the finer ones fade.
        vessels = ((canvas.hu - canvas.healthy_hu - 100) / 500).clamp(0, 1) * canvas.between(0, 1)
        emptied = canvas.between(-995, -930) + canvas.offset / 2
        emptied_hu = emptied + canvas.between(0.1, 0.6) * (canvas.hu - canvas.healthy_hu) + 0.5 * canvas.grain()
        canvas.blend(weight * (1 - vessels) * blur(canvas.inside.float()) ** 2, emptied_hu)


class RandOpacityBatch(RandPaintBatch):
    """Paint patches, lobes, nodules, spots, masses or whole lungs, from faint ground glass to solid, as infection."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        kind = self.R.choice(list(_OPACITIES), p=list(_OPACITIES.values()))
        weight = getattr(self, f"_{kind}")(canvas)
        solid = {"patches": 0.15, "lobe": 0.65, "diffuse": 0.1, "nodules": 0, "spots": 0.1, "mass": 1}[kind]
        if canvas.sometimes(solid):
            consolidate(canvas, weight, airways=kind not in ("spots", "mass") and canvas.sometimes(0.8))
        else:
            # A haze over a wide area must be denser than a patch to be told from a shallow breath.
            step, least = {"patches": (70, -790), "nodules": (220, -600)}.get(kind, (170, -620))
            faintest = torch.maximum(canvas.healthy_hu + step, least + canvas.offset)
            self._haze(canvas, weight, faintest + (-100 - faintest) * canvas.between(0, 1) ** 2.5)
        # People outline a cluster of nodules with the lung between them.
        canvas.mark_infected(blur(blur(weight)) > 0.25 if kind == "nodules" else weight > 0.5)

    def _haze(self, canvas: Canvas, weight: torch.Tensor, hu: torch.Tensor) -> None:
        texture = 1 + canvas.between(0, 0.25) * canvas.field(3) + canvas.between(0, 0.25) * canvas.field(14)
        if canvas.sometimes(0.25):  # Thickened septa, as in crazy paving.
            texture += canvas.between(0.3, 0.9) * torch.exp(-((canvas.field(canvas.pick(5, 10)) / 0.25) ** 2))
        filled = (texture * (hu - canvas.healthy_hu) / (30 - canvas.healthy_hu)).clamp(0, 1)
        if canvas.sometimes(0.5):  # The airways stay dark.
            filled *= ((blur(canvas.hu) - AIR_HU) / (0.6 * (canvas.healthy_hu - AIR_HU)).clamp(min=40)).clamp(0, 1)
        detail = (canvas.hu - blur(blur(canvas.hu))).clamp(-150, 150) * canvas.between(0, 1)
        canvas.blend(weight * filled, canvas.hu.clamp(min=30) + detail)

    def _patches(self, canvas: Canvas) -> torch.Tensor:
        rim = 1 - wide_blur(canvas.inside.float(), 8)
        score = canvas.ragged(canvas.pick(14, 50)) + canvas.between(0, 4) * rim
        depth = canvas.top_share(score, canvas.inside, 0.02 + 0.6 * canvas.between(0, 1) ** 2)
        return torch.sigmoid(depth * canvas.between(3, 14))

    def _lobe(self, canvas: Canvas) -> torch.Tensor:
        part = canvas.one_lung() if canvas.sometimes(0.65) else canvas.inside
        degrees = canvas.between(-50, 50) if canvas.sometimes(0.6) else canvas.between(-180, 180)
        score = canvas.towards(degrees, part, canvas.between(-0.012, 0.002))
        at_fissure = canvas.sometimes(0.4)
        score = score + (3 * canvas.field(50) if at_fissure else canvas.between(3, 12) * canvas.ragged(30))
        depth = canvas.top_share(score, part, canvas.between(0.1, 1.15))
        return torch.sigmoid(depth * (2 if at_fissure else canvas.between(0.3, 2))) * canvas.around(part)

    def _diffuse(self, canvas: Canvas) -> torch.Tensor:
        spared = canvas.ragged(canvas.pick(12, 40)) - canvas.between(0.8, 5)
        return torch.sigmoid(-10 * spared) * canvas.around(
            canvas.one_lung() if canvas.sometimes(0.2) else canvas.inside
        )

    def _nodules(self, canvas: Canvas) -> torch.Tensor:
        zone = canvas.top_share(canvas.ragged(40), canvas.inside, canvas.between(0.1, 0.9))
        return torch.sigmoid(4 * (canvas.field(canvas.pick(2.2, 5)) - canvas.between(0.5, 1.3) + 3 * zone.clamp(max=0)))

    def _spots(self, canvas: Canvas) -> torch.Tensor:
        return torch.stack([self._ball(canvas, canvas.pick(3, 8)) for _ in range(self.R.randint(1, 5))]).amax(dim=0)

    def _mass(self, canvas: Canvas) -> torch.Tensor:
        return self._ball(canvas, canvas.pick(5, 30))

    def _ball(self, canvas: Canvas, radius: float) -> torch.Tensor:
        row, column = canvas.somewhere(canvas.inside)
        distance = ((canvas.y - row) ** 2 + ((canvas.x - column) * canvas.between(0.75, 1.3)) ** 2 + canvas.z**2).sqrt()
        return torch.sigmoid(1.5 * (radius * (1 + canvas.between(0.05, 0.2) * canvas.ragged(radius)) - distance))


def consolidate(canvas: Canvas, weight: torch.Tensor, *, airways: bool) -> None:
    """Make lung airless. Open airways run beside the slice's own vessels, or are cut across as dots and dashes."""
    solid = canvas.between(20, 75) + canvas.offset + canvas.between(0, 12) * canvas.field(10) + canvas.grain()
    if airways:
        if canvas.sometimes(0.5):
            vessels = ((canvas.hu - canvas.healthy_hu - 180) / 300).clamp(0, 1) * (blur(blur(canvas.lung)) > 0.99)
            air = vessels.roll(canvas.random.R.randint(-2, 3, 2).tolist(), (2, 3)) * (canvas.infection < 0.5)
        else:
            air = torch.sigmoid(6 * (canvas.field(canvas.pick(2.5, 6)) - canvas.between(1.2, 2.2)))
        air = air * torch.sigmoid(4 * (canvas.field(25) + canvas.between(-0.7, 1.5))) * blur(canvas.inside.float()) ** 4
        solid = solid + air * (canvas.between(-950, -500) - solid)
    canvas.blend(weight, torch.maximum(solid, canvas.hu) if canvas.sometimes(0.5) else solid)


class RandPastedLesionBatch(RandPaintBatch):
    """Copy the infection of another slice of the batch, with its real texture and outline, into this slice's lungs."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        mirrored = [-1] * canvas.sometimes(0.5)
        room = (canvas.inside & (canvas.infection < 0.5)).float().flip(mirrored)
        overlaps = room.flatten(1) @ batch[self.label][:, 1].clamp(min=0).flatten(1).T
        passed = overlaps.sqrt().cumsum(dim=1)  # A donor is drawn by how much of its infection fits.
        drawn = (passed < canvas.between(0, 1).flatten(1) * passed[:, -1:]).sum(dim=1)
        image, label = (batch[key][drawn].flip(mirrored) for key in (self.image, self.label))
        donor = Canvas(image * self.width + self.low, label, self)
        filled = ((donor.hu - donor.healthy_hu) / (30 + donor.offset - donor.healthy_hu)).clamp(0, 1)
        outline = (2 * blur(blur(donor.infection.clamp(min=0)))).clamp(max=1) * donor.lung.clamp(min=0)
        canvas.blend(outline * filled * canvas.between(0.5, 1), canvas.hu.clamp(min=30 + canvas.offset))
        canvas.mark_infected(donor.infection > 0.5)


class RandEffusionBatch(RandPaintBatch):
    """Let fluid collect behind a lung, at times under a band of collapse. Only the collapse is lung."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        part = canvas.one_lung()
        score = canvas.towards(canvas.between(-20, 20), part, canvas.between(0.004, 0.018)) + canvas.field(40)
        depth, beside = canvas.top_share(score, part, 0.02 + 0.6 * canvas.between(0, 1) ** 3), canvas.around(part)
        if canvas.sometimes(0.35):
            band = torch.sigmoid(depth + canvas.between(2, 10) + 3 * canvas.ragged(20)) * beside
            consolidate(canvas, band, airways=True)
            canvas.mark_infected(band > 0.5)
        fluid = torch.sigmoid(depth * canvas.between(1, 2.5)) * beside
        canvas.blend(fluid, canvas.between(-10, 18) + canvas.offset + canvas.grain())
        canvas.mark_as_no_lung(fluid > 0.25)  # What is partly fluid is no ground glass.


class RandPneumothoraxBatch(RandPaintBatch):
    """Let free air take the front or the side of a lung, behind the thin line of the pleura. It is not lung."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        part = canvas.one_lung()
        score = canvas.towards(180 + canvas.between(-70, 70), part, canvas.between(-0.002, 0.015))
        score = score + canvas.between(0, 3) * canvas.field(45)
        depth, beside = canvas.top_share(score, part, canvas.between(0.06, 0.7)), canvas.around(part)
        air = torch.sigmoid(2.5 * depth) * beside
        lung = canvas.lung.clamp(0, 1)
        lung = torch.where(canvas.hu > -200, lung * blur(blur(lung)) ** 4, 1)  # The wall stays as it is.
        canvas.blend(air * lung, canvas.between(-1005, -985) + canvas.offset / 2 + 0.7 * canvas.grain())
        pleura = torch.exp(-((depth / canvas.between(0.6, 1.3)) ** 2)) * beside
        canvas.blend(pleura * canvas.between(0.05, 0.5), canvas.hu.clamp(min=0))
        canvas.mark_as_no_lung(air > 0.5)


class RandEvenTissueBatch(RandPaintBatch):
    """Fill the body with even soft tissue, ribs included. Without a rib cage around it, that is no solid lung."""

    needs_lung = False

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        body = ((canvas.hu > -400) | (canvas.reach > 0)).float()
        inner = torch.maximum(blur((wide_blur(body, self.R.randint(3, 9)) > 0.95).float()), canvas.reach)
        if canvas.sometimes(0.7):  # Bone stays in a band about as wide as the spine.
            band = (canvas.x - len(canvas.x) * canvas.between(0.35, 0.65)).abs() < canvas.between(15, 30)
            inner = inner * (1 - blur((band & (canvas.hu > 150) & (canvas.reach == 0)).float()))
        canvas.hu += inner * (canvas.between(15, 70) + canvas.offset + canvas.grain() - canvas.hu)
        canvas.lung.zero_()
        canvas.infection.zero_()


class RandGasBatch(RandPaintBatch):
    """Paint pockets of gas into slices with little lung, as bowel that must stay out of it."""

    needs_lung = False

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        has_room = canvas.inside.float().mean(dim=(1, 2, 3), keepdim=True) < 0.3
        deep = wide_blur(((canvas.middle(canvas.hu) > -350) & (canvas.lung == 0) & has_room).float(), 8)
        # The walls are ragged on purpose. With smooth ones, the network learns to drop lung that has few vessels.
        depth = canvas.ragged(24) + 0.15 * canvas.field(3) - canvas.between(0.4, 1.6) - 15 * (1 - deep)
        canvas.hu.lerp_(AIR_HU + 150 * canvas.between(0, 1) ** 3, torch.sigmoid(12 * depth))


class RandNoiseBatch(RandPaintBatch):
    """Add the noise of a low dose, fine or coarse, with a standard deviation of up to ``hu``."""

    needs_lung = False

    def __init__(self, prob: float, hu: float, **options: Any) -> None:
        super().__init__(prob, **options)
        self.hu = hu

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        canvas.hu += canvas.field(1 + 2 * canvas.pick(0, 1) ** 2) * (self.hu * canvas.between(0, 1) ** 1.5)


class RandFieldOfViewBatch(RandPaintBatch):
    """Blank all that lies outside a circle, as a reconstruction of the heart or of one lung does."""

    def paint(self, canvas: Canvas, batch: Batch) -> None:
        rows, columns = canvas.hu.shape[2:]
        y = (canvas.y - rows * canvas.between(0.3, 0.7)) / canvas.between(75, 130)
        x = (canvas.x - columns * canvas.between(0.3, 0.7)) / canvas.between(80, 170)
        inside = blur((x**2 + y**2 < 1).float())
        canvas.hu += (1 - inside) * ((self.low if canvas.sometimes(0.7) else AIR_HU) - canvas.hu)
        for label in (canvas.lung, canvas.infection):
            label.masked_fill_(inside < 0.5, 0)
