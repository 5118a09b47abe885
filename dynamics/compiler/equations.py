"""Rigid-body kinematics and dynamics on CasADi symbols, each link in its own frame.

Recursive Newton-Euler and the composite-rigid-body method, as in Featherstone, "Rigid Body Dynamics
Algorithms". CasADi drops products with 0 and 1, so what remains is the work that this one arm needs.
"""

from typing import Any

import casadi as ca
import numpy as np

from armloop.dynamics.compiler.tree import WORLD, Attachment, RigidBody, Tree

Symbols = Any
_Z = ca.SX([0, 0, 1])
_ZERO = ca.SX.zeros(3)


def _placements(tree: Tree, q: Symbols) -> list[tuple[Symbols, Symbols]]:
    """Each link's rotation and origin in its parent's frame."""
    placements = []
    for link in tree.links:
        moved = link.multiplier * q[link.joint] + link.offset
        rotation, origin = ca.SX(link.rotation), ca.SX(link.origin)
        if link.slides:
            origin += rotation[:, 2] * moved
        else:
            c, s = ca.cos(moved), ca.sin(moved)
            rotation = rotation @ ca.blockcat([[c, -s, 0], [s, c, 0], [0, 0, 1]])
        placements.append((rotation, origin))
    return placements


def pose(tree: Tree, q: Symbols, frame: Attachment) -> tuple[Symbols, Symbols]:
    """Return a frame's position (m) and rotation in the world."""
    placements = _placements(tree, q)
    position, rotation, index = ca.SX(frame.origin), ca.SX(frame.rotation), frame.link
    while index != WORLD:
        turn, shift = placements[index]
        position, rotation, index = shift + turn @ position, turn @ rotation, tree.links[index].parent
    return position, rotation


def link_poses(tree: Tree, q: Symbols) -> dict[int, tuple[Symbols, Symbols]]:
    """Return every link's position (m) and rotation in the world, by index."""
    poses = {WORLD: (_ZERO, ca.SX.eye(3))}
    for index, (turn, shift) in enumerate(_placements(tree, q)):
        position, rotation = poses[tree.links[index].parent]
        poses[index] = position + rotation @ shift, rotation @ turn
    return poses


def potential_energy(tree: Tree, q: Symbols) -> Symbols:
    """Return the energy of gravity and springs, J."""
    poses, energy = link_poses(tree, q), ca.dot(q, tree.stiffness * q / 2 - tree.preload)
    for index, link in enumerate(tree.links):
        moment = (link.mass - link.lifted_mass) * poses[index][0] + poses[index][1] @ (link.moment - link.lifted_moment)
        energy -= ca.dot(moment, ca.SX(tree.gravity))
    return energy


def _turned(angle: Symbols, moment: Symbols, second: Symbols) -> tuple[Symbols, Symbols]:
    """Turn a first and a second moment about z, in fewer operations than the matrix products take."""
    c, s, gap = ca.cos(angle), ca.sin(angle), second[1, 1] - second[0, 0]
    turn = ca.blockcat([[c, -s, 0], [s, c, 0], [0, 0, 1]])
    shift, xy = s * s * gap - 2 * (c * s) * second[0, 1], (1 - 2 * (s * s)) * second[0, 1] - c * s * gap
    xz, yz, zz = ca.vertsplit(turn @ second[:, 2])
    return turn @ moment, ca.blockcat([[second[0, 0] + shift, xy, xz], [xy, second[1, 1] - shift, yz], [xz, yz, zz]])


def _regrouped(tree: Tree, q: Symbols = None) -> list[list[Symbols]]:
    """Return each link's mass, and its first and second moments `Σ m r` and `Σ m r rᵀ`, with fewer of them nonzero.

    Mass on a joint's axis does not feel that joint turn, so it may as well belong to the parent (Gautier and Khalil,
    1990). With a pose `q`, all the rest is handed up too, which gives each link with all that it carries.
    """
    bodies = [[ca.SX(link.mass), ca.SX(link.moment), ca.SX(link.inertia)] for link in tree.links]
    bodies = [[mass, moment, ca.trace(inertia) / 2 * ca.SX.eye(3) - inertia] for mass, moment, inertia in bodies]

    def hand_up(parent: int, rotation: Symbols, origin: Symbols, mass: Any, moment: Symbols, second: Symbols) -> None:
        if parent != WORLD:
            moment = rotation @ moment
            shift = (moment + mass / 2 * origin) @ origin.T
            second = ca.triu2symm(ca.triu(rotation @ second @ rotation.T + (shift + shift.T)))
            bodies[parent] = [
                a + b for a, b in zip(bodies[parent], (mass, moment + mass * origin, second), strict=True)
            ]

    for index, link in reversed(list(enumerate(tree.links))):
        if not link.slides:
            mass, moment, second = bodies[index]
            axial = mass, _Z * moment[2], _Z @ _Z.T * second[2, 2]
            bodies[index] = [whole - part for whole, part in zip(bodies[index], axial, strict=True)]
            hand_up(link.parent, ca.SX(link.rotation), ca.SX(link.origin), *axial)
    for index, link in reversed(list(enumerate(tree.links))) if q is not None else ():
        (mass, *moments), moved = bodies[index], link.multiplier * q[link.joint] + link.offset
        rotation = ca.SX(link.rotation)
        origin = ca.SX(link.origin) + rotation[:, 2] * moved * link.slides
        hand_up(link.parent, rotation, origin, mass, *(moments if link.slides else _turned(moved, *moments)))
    return bodies


def inverse_dynamics(tree: Tree, q: Symbols, v: Symbols, a: Symbols) -> Symbols:
    """Return the joint torques (n,) that give accelerations `a`, against gravity, damping and springs."""
    placements, bodies = _placements(tree, q), _regrouped(tree)
    # Angular velocity (omega) and acceleration (alpha), acceleration of the origin, and gravity's part of that.
    motions = {WORLD: (_ZERO, _ZERO, ca.SX(-tree.gravity), ca.SX(-tree.gravity))}
    fields = {WORLD: ca.SX.zeros(3, 3)}  # a point `r` of a link has the acceleration of its origin plus `field @ r`
    forces, torques = {WORLD: _ZERO}, {WORLD: _ZERO}
    for index, (link, (rotation, origin)) in enumerate(zip(tree.links, placements, strict=True)):
        omega, alpha, acceleration, up = motions[link.parent]
        acceleration = acceleration + fields[link.parent] @ origin
        omega, alpha, acceleration, up = (rotation.T @ each for each in (omega, alpha, acceleration, up))
        speed, speed_rate = _Z * link.multiplier * v[link.joint], _Z * link.multiplier * a[link.joint]
        if link.slides:
            acceleration = acceleration + 2 * ca.cross(omega, speed) + speed_rate
        else:
            omega, alpha = omega + speed, alpha + ca.cross(omega, speed) + speed_rate
        motions[index] = omega, alpha, acceleration, up
        field = fields[index] = ca.skew(alpha) + ca.triu2symm(ca.triu(ca.skew(omega) @ ca.skew(omega)))
        mass, moment, second = bodies[index]
        spread = field @ second
        torque = ca.vertcat(*(spread[k, j] - spread[j, k] for j, k in ((1, 2), (2, 0), (0, 1))))
        forces[index] = mass * acceleration + field @ moment - link.lifted_mass * up
        torques[index] = torque + ca.cross(moment, acceleration) - ca.cross(ca.SX(link.lifted_moment), up)
    result = ca.SX(tree.armature) * a + ca.SX(tree.damping) * v + ca.SX(tree.stiffness) * q - tree.preload
    for index, link in reversed(list(enumerate(tree.links))):
        result[link.joint] += link.multiplier * (forces if link.slides else torques)[index][2]
        force, torque = _to_parent(placements[index], forces[index], torques[index])
        forces[link.parent], torques[link.parent] = forces[link.parent] + force, torques[link.parent] + torque
    return result


def _to_parent(placement: tuple[Symbols, Symbols], force: Symbols, torque: Symbols) -> tuple[Symbols, Symbols]:
    rotation, origin = placement
    force = rotation @ force
    return force, rotation @ torque + ca.skew(origin) @ force


def mass_matrix(tree: Tree, q: Symbols) -> Symbols:
    """Return the joint-space inertia (n, n), armature included."""
    placements = _placements(tree, q)
    composites, matrix = _regrouped(tree, q), ca.densify(ca.diag(ca.SX(tree.armature)))
    # What it takes to accelerate each link at or below this one, as felt here: the links, and a column for each.
    below: dict[int, list[tuple[list[RigidBody], Symbols, Symbols]]] = {}
    for index, link in reversed(list(enumerate(tree.links))):
        mass, moment, second = composites[index]
        spin = ca.vertcat(-second[0, 2], -second[1, 2], second[0, 0] + second[1, 1])
        own = (mass * _Z, ca.cross(moment, _Z)) if link.slides else (ca.cross(_Z, moment), spin)
        groups, forces, torques = zip(([link], *own), *below.pop(index, []), strict=True)
        others, force, torque = (
            [other for group in groups for other in group],
            ca.horzcat(*forces),
            ca.horzcat(*torques),
        )
        joints = np.eye(matrix.size1())[[other.joint for other in others]]
        shares = ca.sparsify(ca.DM(link.multiplier * joints * [[other.multiplier] for other in others]))
        entries = (force if link.slides else torque)[2, :]
        matrix[link.joint, :] += entries @ shares
        if len(others) > 1:
            matrix[:, link.joint] += (entries[:, 1:] @ shares[1:, :]).T
        below.setdefault(link.parent, []).append((others, *_to_parent(placements[index], force, torque)))
    return matrix
