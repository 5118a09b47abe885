"""The weaker player wins a short chess match more often than not, by playing timidly only when ahead."""

from _plot import finish, panels

from armloop.controllers import FiniteProblem, solve_finite


def play(lead, style):
    return {lead: 0.9, lead - 1: 0.1} if style == "timid" else {lead + 1: 0.45, lead - 1: 0.55}


def minus_chance_of_winning(lead):
    return -0.45 if lead == 0 else -(lead > 0)  # a level match goes to sudden death


ax, lengths = panels(), range(1, 21)
for label, styles in [("best play", ["timid", "bold"]), ("always bold", ["bold"])]:
    match = FiniteProblem(range(-20, 21), styles, play, lambda lead, style: 0, minus_chance_of_winning)
    chances = [-solve_finite(match, steps=games).value(0) for games in lengths]
    print(f"Two games, {label}: {chances[1]:.6f}")
    ax.plot(lengths, chances, "o-", label=label)
ax.axhline(0.5, color="grey", linestyle=":")
ax.set(xlabel="games in the match", ylabel="chance of winning it", xticks=lengths[1::2])
ax.legend()
finish()
