<?xml version="1.0"?>
<package format="3">
  <name>evorl</name>
  <version>0.1.0</version>
  <description>Improve a robot policy on real arms: run it, correct it, record it, train it.</description>
  <maintainer email="maintainers@evorl.example">The evorl maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- The Python libraries are in setup.py. Install them with pip. -->
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
