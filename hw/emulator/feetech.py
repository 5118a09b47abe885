"""Emulated Feetech STS servos."""

from collections.abc import Mapping

from armloop.hw.drivers import feetech
from armloop.hw.drivers.feetech import (
    FINE_SPEED,
    MULTI_TURN,
    OVERHEATED,
    OVERLOAD,
    REGISTERS,
    TOP_SPEED,
    VOLTAGE,
    ZERO_IS_FULL_SPEED,
)
from armloop.hw.emulator.servos import Servo, ServoChain
from armloop.hw.servos import TICK

MAX_DUTY = 0.97  # the bridge is taken never to be fully on
RECENTRE = 128  # written to torque_enable


class FeetechServo(Servo):
    """A proportional loop toward a target that slews to the goal. The scales of I and D are not known."""

    driver = feetech.Feetech

    def factory_settings(self) -> dict[str, int]:
        return {
            "firmware_major": 3, "firmware_minor": 10, "model": self.motor.number, "id": 1, "return_delay": 250,
            "status_level": 1, "max_position": 4095, "max_temperature": 70, "max_voltage": 80, "min_voltage": 40,
            "max_torque": 1000, "phase": FINE_SPEED | ZERO_IS_FULL_SPEED, "protection": 44, "led_mask": 47,
            "p": 32, "d": 32, "dead_zone_cw": 1, "dead_zone_ccw": 1, "protection_current": 500,
            "overload_torque": 20, "overload_time": 200, "overload_threshold": 80,
        }  # fmt: skip

    def install(self, id: int | None, baud: int, registers: Mapping[str, float]) -> None:
        super().install(id, baud, {"p": 32 if id is None else 16, **registers})  # 16 is what LeRobot leaves
        self.motor = feetech.winding(self.registers["max_voltage"])

    def restart(self) -> None:
        r = self.registers
        r |= {name: self.kept[name] if each.address < 40 else 0 for name, each in REGISTERS.items()}
        r |= {"lock": 1, "torque_limit": r["max_torque"], "goal_position": self._position() % 4096}
        self._target, self._strain = 0.0, 0.0

    def _position(self) -> int:
        position = round(self.angle / TICK) - self.registers["homing_offset"]
        return position if self.registers["phase"] & MULTI_TURN else position % 4096

    def reporting(self) -> tuple[int, float, dict[str, int]]:
        offset = self.registers["homing_offset"]
        return 1, -offset * TICK, {"homing_offset": offset}

    def flags(self) -> int:
        return self.registers["status"]

    def measure(self) -> None:
        r = self.registers
        r["position"] = self._position()
        r["speed"] = round(self.speed / TICK / (1 if r["phase"] & FINE_SPEED else 50))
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
        if lasting := {name: value for name, value in values.items() if REGISTERS[name].address < 40 and not r["lock"]}:
            self.kept |= lasting
            self.eeprom_writes += 1
        if "goal_position" in values:
            r["torque_enable"] = values.get("torque_enable", 1)
            if self.lenient:
                r["status"] &= ~OVERLOAD
        if self.enabled and not was_on:
            self._target = self._position()
            if self.lenient and "goal_position" not in values:
                r["goal_position"] = self._position()
        return 0

    def overload(self) -> None:
        self.registers["status"] |= OVERLOAD

    def _wanted_duty(self, goal: int, dt: float) -> float:
        r = self.registers
        if r["mode"] == 2:
            return r["goal_time"] / 1000
        speed = r["goal_speed"] * (1 if r["phase"] & FINE_SPEED else 50)
        if r["mode"] == 1:
            return (self.motor.ke * speed * TICK + 5 * (speed * TICK - self.speed)) / self.voltage
        if r["max_position"] or r["min_position"]:
            goal = min(max(goal, r["min_position"]), r["max_position"])
        slew = dt * min(abs(speed) or TOP_SPEED * bool(r["phase"] & ZERO_IS_FULL_SPEED), TOP_SPEED)
        self._target += min(max(goal - self._target, -slew), slew)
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
        self._strain = self._strain + dt if 100 * abs(self.duty) > r["overload_threshold"] else 0.0
        if self._strain > 0.01 * r["overload_time"]:
            self.overload()
        most = min(MAX_DUTY, r["torque_limit"] / 1000, r["overload_torque"] / 100 if r["status"] & OVERLOAD else 1)
        return self.drive(min(max(self._wanted_duty(goal, dt), -most), most))


class EmulatedFeetech(ServoChain):
    """A damaged or unknown request gets no reply."""

    actuator, full_status_level = FeetechServo, 1

    def skips_the_silent(self) -> bool:
        return self.actuators[0].lenient
