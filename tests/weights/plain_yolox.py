"""A plain statement of YOLOX, from its paper and under its tensors' names. It shares nothing with the product."""

import torch
from torch.nn import functional


class PlainYolox:
    """Each tensor is drawn when it is first used, so `state` is whole after one call."""

    def __init__(self, depth, width, separable, classes):
        self.repeats = round(3 * depth)
        self.base = int(64 * width)
        self.separable = separable
        self.classes = classes
        self.state = {}

    def tensor(self, name, make):
        if name not in self.state:
            self.state[name] = make()
        return self.state[name]

    def conv(self, name, x, outputs, kernel=1, stride=1, groups=1):
        shape = outputs, x.shape[1] // groups, kernel, kernel
        # The kernels' lengths differ widely, as in trained weights.
        weight = self.tensor(
            f"{name}.conv.weight", lambda: torch.randn(shape) * 0.1 ** (3 * torch.rand(outputs, 1, 1, 1))
        )
        y = functional.conv2d(x, weight, None, stride, kernel // 2, groups=groups)
        gain = self.tensor(f"{name}.bn.weight", lambda: 0.3 + 0.3 * torch.rand(outputs))
        bias = self.tensor(f"{name}.bn.bias", lambda: 0.5 + 0.5 * torch.rand(outputs))  # or it magnifies rounding
        mean = self.tensor(f"{name}.bn.running_mean", lambda: y.mean((0, 2, 3)))
        variance = self.tensor(f"{name}.bn.running_var", lambda: y.var((0, 2, 3)))
        self.tensor(f"{name}.bn.num_batches_tracked", lambda: torch.tensor(1))
        return functional.silu(functional.batch_norm(y, mean, variance, gain, bias, eps=1e-3))

    def spatial(self, name, x, outputs, stride=1):
        if not self.separable:
            return self.conv(name, x, outputs, 3, stride)
        x = self.conv(f"{name}.dconv", x, x.shape[1], 3, stride, groups=x.shape[1])
        return self.conv(f"{name}.pconv", x, outputs)

    def csp(self, name, x, outputs, repeats, shortcut=False):
        half = outputs // 2
        y = self.conv(f"{name}.conv1", x, half)
        for unit in range(repeats):
            change = self.spatial(f"{name}.m.{unit}.conv2", self.conv(f"{name}.m.{unit}.conv1", y, half), half)
            y = y + change if shortcut else change
        return self.conv(f"{name}.conv3", torch.cat([y, self.conv(f"{name}.conv2", x, half)], 1), outputs)

    def backbone(self, bgr):
        name = "backbone.backbone"
        patches = [bgr[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
        x = self.conv(f"{name}.stem.conv", torch.cat(patches, 1), self.base, 3)
        maps = []
        for stage, depth in {2: 1, 3: 3, 4: 3}.items():
            x = self.spatial(f"{name}.dark{stage}.0", x, 2 * x.shape[1], 2)
            x = self.csp(f"{name}.dark{stage}.1", x, x.shape[1], depth * self.repeats, shortcut=True)
            maps.append(x)
        x = self.spatial(f"{name}.dark5.0", x, 16 * self.base, 2)
        x = self.conv(f"{name}.dark5.1.conv1", x, 8 * self.base)
        pools = [functional.max_pool2d(x, side, 1, side // 2) for side in (1, 5, 9, 13)]
        x = self.conv(f"{name}.dark5.1.conv2", torch.cat(pools, 1), 16 * self.base)
        return *maps[1:], self.csp(f"{name}.dark5.2", x, 16 * self.base, self.repeats)

    def neck(self, p3, p4, p5):
        def joined(name, x, skip, width):
            x = functional.interpolate(x, skip.shape[2:])
            return self.csp(f"backbone.{name}", torch.cat([x, skip], 1), width * self.base, self.repeats)

        narrow5 = self.conv("backbone.lateral_conv0", p5, 8 * self.base)
        narrow4 = self.conv("backbone.reduce_conv1", joined("C3_p4", narrow5, p4, 8), 4 * self.base)
        out3 = joined("C3_p3", narrow4, p3, 4)
        out4 = joined("C3_n3", self.spatial("backbone.bu_conv2", out3, 4 * self.base, 2), narrow4, 8)
        out5 = joined("C3_n4", self.spatial("backbone.bu_conv1", out4, 8 * self.base, 2), narrow5, 16)
        return out3, out4, out5

    def tower(self, name, x):
        return self.spatial(f"{name}.1", self.spatial(f"{name}.0", x, x.shape[1]), x.shape[1])

    def output(self, name, x, outputs):
        weight = self.tensor(f"{name}.weight", lambda: torch.randn(outputs, x.shape[1], 1, 1) / x.shape[1] ** 0.5)
        return functional.conv2d(x, weight, self.tensor(f"{name}.bias", lambda: torch.randn(outputs)))

    def __call__(self, images):
        """From RGB in 0 to 1 to [batch, anchors, 4 + classes] rows of xyxy and scores."""
        rows = []
        for level, x in enumerate(self.neck(*self.backbone(255 * images.flip(1)))):
            x = self.conv(f"head.stems.{level}", x, 4 * self.base)
            box_features = self.tower(f"head.reg_convs.{level}", x)
            box = self.output(f"head.reg_preds.{level}", box_features, 4)
            objectness = self.output(f"head.obj_preds.{level}", box_features, 1).sigmoid()
            logits = self.output(f"head.cls_preds.{level}", self.tower(f"head.cls_convs.{level}", x), self.classes)
            corners = torch.stack(torch.meshgrid(torch.arange(x.shape[3]), torch.arange(x.shape[2]), indexing="xy"))
            centres = box[:, :2] + corners
            sizes = box[:, 2:].exp()
            xyxy = torch.cat([centres - sizes / 2, centres + sizes / 2], 1) * 8 * 2**level
            rows.append(torch.cat([xyxy, objectness * logits.sigmoid()], 1).flatten(2).mT)
        return torch.cat(rows, 1)


def plain_yolox(depth=0.33, width=0.25, separable=True, classes=80):
    """The network with its tensors drawn, images to run it on, and what it gives for them."""
    network = PlainYolox(depth, width, separable, classes)
    images = functional.interpolate(torch.rand(4, 3, 24, 32), (96, 128), mode="bilinear")
    return network.state, images, network(images)
