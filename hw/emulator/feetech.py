"""Emulated Feetech STS servos."""

import math
from collections.abc import Mapping

from armloop.dynamics.servo_motors import TICK, TOP_SPEED
from armloop.hw.drivers import feetech
from armloop.hw.drivers.feetech import (
    FINE_SPEED,
    MULTI_TURN,
    OVERHEATED,
    OVERLOAD,
    REGISTERS,
    VOLTAGE,
    ZERO_IS_FULL_SPEED,
)
from armloop.hw.emulator.servos import Servo, ServoChain

RECENTRE = 128  # written to torque_enable
SPEED_STEP = 50  # ticks/s: one tick in the time over which the speed is measured
ACCELERATION_UNIT, USUAL_ACCELERATION = 100, 50  # ticks/s², and what an `acceleration` of 0 acts as
LASTING = {name for name, register in REGISTERS.items() if not 40 <= register.address < 80}


class FeetechServo(Servo):
    """A proportional loop on a target that a motion profile takes to the goal. The scales of I and D are unknown."""

    driver = feetech.Feetech

    def factory_settings(self) -> dict[str, int]:
        return {
            "firmware_major": 3, "firmware_minor": 10, "model": self.motor.number, "id": 1, "return_delay": 250,
            "status_level": 1, "max_position": 4095, "max_temperature": 70, "min_voltage": 40,
            "max_voltage": 80 if self.motor.volts < 12 else 140,
            "max_torque": 1000, "phase": FINE_SPEED | ZERO_IS_FULL_SPEED, "protection": 44, "led_mask": 47,
            "p": 32, "d": 32, "dead_zone_cw": 1, "dead_zone_ccw": 1, "protection_current": 500,
            "overload_torque": 20, "overload_time": 200, "overload_threshold": 80, "max_acceleration": 50,
        }  # fmt: skip

    def install(self, id: int | None, baud: int, registers: Mapping[str, float]) -> None:
        super().install(id, baud, {"p": 32 if id is None else self.motor.p, **registers})
        self.motor = feetech.winding(self.motor, self.voltage)
        if "other_winding" in self.quirks:
            self.motor = feetech.winding(self.motor, 7.4 if self.motor.volts == 12 else 12.0)
        self._start_profile()

    def restart(self) -> None:
        r = self.registers
        r |= {name: self.kept[name] if name in LASTING else 0 for name in REGISTERS}
        r |= {"lock": 1, "torque_limit": r["max_torque"]}
        self._target = self._pace = self._strain = 0.0
        self._has_goal = self._jammed = False
        self._start_profile()

    def _start_profile(self) -> None:
        """Take up the two acceleration registers. Only the lower counts, and a maximum of 0 means no profile."""
        r = self.registers
        most = r["max_acceleration"] or 254 * ("profile_stays_on" in self.quirks)
        self._acceleration = ACCELERATION_UNIT * min(r["acceleration"] or USUAL_ACCELERATION, most)

    def _offset(self) -> int:
        offset = self.registers["homing_offset"]
        return -2048 - offset if offset < 0 and "twos_complement_offset" in self.quirks else offset

    def _position(self) -> int:
        position = round(self.angle / TICK) - self._offset()
        return position if self.registers["phase"] & MULTI_TURN else position % 4096

    def reporting(self) -> tuple[int, float, dict[str, int]]:
        return 1, -self._offset() * TICK, {"homing_offset": self.registers["homing_offset"]}

    def flags(self) -> int:
        return self.registers["status"]

    def measure(self) -> None:
        r = self.registers
        r["position"] = self._position()
        r["speed"] = round(self.speed / TICK / SPEED_STEP) * (SPEED_STEP if r["phase"] & FINE_SPEED else 1)
        r["load"] = round(1000 * self.duty) * (1 if self.lenient else -1)
        r["current"] = round(abs(self.torque) / self.motor.kt / self.motor.amps)
        r["voltage"], r["temperature"] = min(round(10 * self.voltage), 255), min(round(self.temperature), 255)
        r["moving"] = int(abs(self.speed) > 0.05)

    def write(self, address: int, data: bytes) -> int:
        r, was_on = self.registers, self.enabled
        values = {name: value for name, value in self.written(address, data).items() if REGISTERS[name].writable}
        if values.get("torque_enable") == RECENTRE:
            values = {"homing_offset": max(round(self.angle / TICK) % 4096 - 2048, -2047)}
        r |= values
        if lasting := {name: value for name, value in values.items() if name in LASTING and not r["lock"]}:
            self.kept |= lasting
            self.eeprom_writes += 1
        if "acceleration" in values:
            self._start_profile()
        if "goal_position" in values:
            r["torque_enable"], self._has_goal = values.get("torque_enable", 1), True
            if self.lenient:
                self._relieve()
        if self.enabled and not was_on:
            self._target, self._pace = self._position(), 0.0
            if self.lenient and "goal_position" not in values:
                r["goal_position"] = self._position()
        if was_on and not self.enabled:
            self._relieve()
        return 0

    def overload(self) -> None:
        """As if from a load that stays."""
        self.registers["status"] |= OVERLOAD
        self._jammed = True

    def _relieve(self) -> None:
        if "latched_overload" not in self.quirks:
            self.registers["status"] &= ~OVERLOAD
            self._jammed, self._strain = False, 0.0

    def _follow_profile(self, goal: int, top: float, dt: float) -> None:
        """Move the target at constant acceleration, braking in time to stop on the goal."""
        gap = goal - self._target
        speed = min(top, abs(gap) / dt)
        if change := self._acceleration * dt:
            speed = min(speed, math.sqrt(2 * self._acceleration * abs(gap) + change**2 / 4) - change / 2)
            self._pace += min(max(math.copysign(speed, gap) - self._pace, -change), change)
        else:
            self._pace = math.copysign(speed, gap)
        self._target += self._pace * dt

    def _wanted_duty(self, goal: int, dt: float) -> float:
        r = self.registers
        if r["mode"] == 2:
            return r["goal_time"] / 1000
        speed = r["goal_speed"] * (1 if r["phase"] & FINE_SPEED else SPEED_STEP)
        if r["mode"] == 1:
            return (self.motor.ke * speed * TICK + 5 * (speed * TICK - self.speed)) / self.voltage
        if r["max_position"] or r["min_position"]:
            goal = min(max(goal, r["min_position"]), r["max_position"])
        if self._has_goal:
            top = min(abs(speed) or TOP_SPEED * bool(r["phase"] & ZERO_IS_FULL_SPEED), TOP_SPEED)
            self._follow_profile(goal, top, dt)
        error = round(self._target) - self._position()
        inside = -r["dead_zone_ccw"] <= error <= r["dead_zone_cw"]
        return 0.0 if inside else r["p"] * self.motor.duty_gain * error * TICK

    def step(self, dt: float) -> tuple[float, float]:
        r = self.registers
        wrong_supply = not r["min_voltage"] <= round(10 * self.voltage) <= r["max_voltage"]
        hot = self.temperature > r["max_temperature"]
        r["status"] = r["status"] & OVERLOAD | VOLTAGE * wrong_supply | OVERHEATED * hot
        if r["status"] & r["protection"] & ~OVERLOAD:
            r["torque_enable"] = 0
        goal = self.lagging(r["goal_position"])
        if not r["torque_enable"]:
            self.duty = 0.0
            return 0.0, 0.0
        duty, most = self._wanted_duty(goal, dt), min(self.motor.max_duty, r["torque_limit"] / 1000)
        if 100 * min(abs(duty), most) > r["overload_threshold"]:
            self._strain += dt
            r["status"] |= OVERLOAD * (self._strain > 0.01 * r["overload_time"])
        elif not self._jammed:
            self._strain = 0.0
            self._relieve()
        if r["status"] & OVERLOAD:
            most = min(most, r["overload_torque"] / 100)
        return self.drive(min(max(duty, -most), most))


class EmulatedFeetech(ServoChain):
    """A damaged or unknown request gets no reply."""

    actuator, full_status_level = FeetechServo, 1

    def skips_the_silent(self) -> bool:
        return "silence_spreads" not in self.actuators[0].quirks
