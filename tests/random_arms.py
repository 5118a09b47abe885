"""Robot files made from a seed."""

from pathlib import Path

import numpy as np


def words(values):
    return " ".join(repr(float(value)) for value in np.ravel(values))


def random_arm(seed, folder, joints=None, urdf=False):
    """Write a plausible serial arm on the floor, 0.2 to 2 m long, whose tool is named `tool`.

    A seed gives the same arm as MJCF and as URDF, but for the armature, which URDF cannot state.
    """
    random = np.random.default_rng(seed)
    drawn = int(random.integers(2, 15))
    count = joints or drawn
    size = 0.2 * 10 ** random.random()
    lengths = random.uniform(0.6, 1.4, count) * np.linspace(1.3, 0.7, count)
    lengths *= size / lengths.sum()
    radii = np.minimum(size * np.linspace(0.04, 0.02, count), 0.3 * lengths)
    masses = random.uniform(3, 12) * size**2 * lengths / size * np.linspace(1.5, 0.5, count)
    axes = ["0 0 1", "0 1 0", "0 1 0"][:count]
    while len(axes) < count:
        axes.append(str(random.choice([axis for axis in ("1 0 0", "0 1 0", "0 0 1") if axis != axes[-1]])))
    links = []
    for i, (length, radius, mass) in enumerate(zip(lengths, radii, masses, strict=True)):
        levers = np.cumsum(lengths[i:]) - lengths[i:] / 2
        across = mass * (length**2 / 12 + radius**2 / 4)
        links.append({
            "i": i + 1, "length": length, "radius": radius, "mass": mass, "axis": axes[i],
            "height": lengths[i - 1] if i else 0.1 * size,
            "inertia": (across, across, mass * radius**2 / 2),
            "range": random.uniform(2.4, 3.0) if axes[i] == "0 0 1" else random.uniform(1.7, 2.2),
            "effort": random.uniform(2.5, 5) * 9.81 * (masses[i:] @ levers + 0.02 * masses.sum() * size),
            "speed": random.uniform(2, 6),
            "armature": random.uniform(0.02, 0.2) * (masses[i:] @ levers**2),
            "damping": random.uniform(0, 0.5) * (masses[i:] @ levers**2),
        })  # fmt: skip
    path = Path(folder) / f"arm{seed}_{count}.{'urdf' if urdf else 'xml'}"
    path.write_text((_urdf if urdf else _mjcf)(links, size))
    return path


def _mjcf(links, size):
    bodies = "".join(
        """<body name="link{i}" pos="0 0 {height}">
        <joint name="joint{i}" axis="{axis}" range="-{range} {range}" armature="{armature}" damping="{damping}"/>
        <inertial pos="0 0 {half}" mass="{mass}" diaginertia="{inertia[0]} {inertia[1]} {inertia[2]}"/>
        <geom type="cylinder" pos="0 0 {half}" size="{radius} {half}"/>
        """.format(**link, half=link["length"] / 2)
        for link in links
    )
    motors = "".join('<motor joint="joint{i}" ctrlrange="-{effort} {effort}"/>'.format(**link) for link in links)
    return f"""<mujoco model="random"><compiler angle="radian"/><worldbody><body name="link0">
        <geom type="cylinder" pos="0 0 {0.05 * size}" size="{0.06 * size} {0.05 * size}"/>
        {bodies}<site name="tool" pos="0 0 {links[-1]["length"]}"/>{"</body>" * len(links)}
        </body></worldbody><actuator>{motors}</actuator></mujoco>"""


def _urdf(links, size):
    parts = "".join(
        """<link name="link{i}">
        <inertial><origin xyz="0 0 {half}"/><mass value="{mass}"/>
        <inertia ixx="{inertia[0]}" iyy="{inertia[1]}" izz="{inertia[2]}" ixy="0" ixz="0" iyz="0"/></inertial>
        <collision><origin xyz="0 0 {half}"/>
        <geometry><cylinder radius="{radius}" length="{length}"/></geometry></collision></link>
        <joint name="joint{i}" type="revolute"><parent link="link{parent}"/><child link="link{i}"/>
        <origin xyz="0 0 {height}"/><axis xyz="{axis}"/><dynamics damping="{damping}"/>
        <limit lower="-{range}" upper="{range}" effort="{effort}" velocity="{speed}"/></joint>
        """.format(**link, half=link["length"] / 2, parent=link["i"] - 1)
        for link in links
    )
    return f"""<robot name="random"><link name="link0"><collision><origin xyz="0 0 {0.05 * size}"/>
        <geometry><cylinder radius="{0.06 * size}" length="{0.1 * size}"/></geometry></collision></link>
        {parts}<link name="tool"/><joint name="mount" type="fixed"><parent link="link{len(links)}"/>
        <child link="tool"/><origin xyz="0 0 {links[-1]["length"]}"/></joint></robot>"""


def random_tree(seed, folder):
    """Write MJCF for a branching tree, high above the floor, with every feature of the compiled equations."""
    random = np.random.default_rng(seed)
    count = int(random.integers(3, 9))
    parents = [-1] + [int(random.integers(max(0, i - 3), i)) for i in range(1, count)]
    names = []

    def sometimes(key, low, high):
        return f' {key}="{random.uniform(low, high)}"' if random.random() < 0.5 else ""

    def joint():
        names.append(f"joint{len(names)}")
        extras = sometimes("ref", -0.3, 0.3) + sometimes("damping", 0, 2) + sometimes("stiffness", 0, 5)
        extras += sometimes("springref", -0.5, 0.5) + sometimes("armature", 0.001, 0.1)
        kind = "slide" if random.random() < 0.25 else "hinge"
        axis = random.normal(size=3) if random.random() < 0.6 else np.eye(3)[len(names) % 3]
        pos = random.uniform(-0.1, 0.1, 3) * (random.random() < 0.5)
        return f'<joint name="{names[-1]}" type="{kind}" axis="{words(axis)}" pos="{words(pos)}"{extras}/>'

    def body(index):
        joints = "".join(joint() for _ in range(random.choice([0, 1, 1, 1, 2]) if index else 1))
        sides, mass = random.uniform(0.05, 0.3, 3) ** 2, random.uniform(0.3, 3)
        pos = random.uniform(-0.3, 0.3, 3) + np.array([0, 0, 0 if index else 5])
        quat = random.normal(size=4) if random.random() < 0.7 else [1, 0, 0, 0]
        return f"""<body name="body{index}" pos="{words(pos)}" quat="{words(quat)}"{sometimes("gravcomp", 0, 1)}>
            {joints}<inertial pos="{words(random.uniform(-0.1, 0.1, 3))}" quat="{words(random.normal(size=4))}"
            mass="{mass}" diaginertia="{words(mass * (sides.sum() - sides) / 12)}"/>
            <geom size="0.001"/>{'<site name="tool" pos="0.1 0.05 0.02"/>' * (index == count - 1)}
            {"".join(body(child) for child in range(count) if parents[child] == index)}</body>"""

    tree = body(0)
    motors = "".join(f'<motor joint="{name}" ctrlrange="-1000 1000"/>' for name in names)
    path = Path(folder) / f"tree{seed}.xml"
    path.write_text(
        f'<mujoco><compiler angle="radian"/><worldbody>{tree}</worldbody><actuator>{motors}</actuator></mujoco>'
    )
    return path
